//! Reads the arguments of the attribute.

use leasehold_duration::parse_duration;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result};

const KNOWN: &str =
    "locks, name, wait, max_hold, min_hold, shared, permits, label, require_cp, once_per, token and late";

pub(crate) struct Arguments {
    /// An expression that makes the request.
    pub(crate) request: TokenStream,
    pub(crate) token: Option<Ident>,
    /// What to call with the value of work that finished late, and the error.
    pub(crate) late: Option<Expr>,
    pub(crate) once: bool,
}

pub(crate) fn parse(input: TokenStream) -> Result<Arguments> {
    let (mut locks, mut name, mut token) = (None::<Expr>, None, None);
    let (mut late, mut period) = (None, None);
    let (mut seen, mut terms) = (Vec::new(), TokenStream::new());
    let parser = syn::meta::parser(|meta| {
        let key = meta.path.require_ident()?;
        let word = key.to_string();
        if seen.contains(&word) {
            return Err(meta.error(format_args!("`{key}` is given twice")));
        }
        match word.as_str() {
            "locks" => locks = Some(meta.value()?.parse()?),
            "name" => name = Some(lock_name(meta.value()?.parse()?)?),
            "token" => token = Some(meta.value()?.parse()?),
            "late" => late = Some(meta.value()?.parse()?),
            "once_per" => period = Some(duration(meta.value()?.parse()?)?),
            "shared" | "require_cp" => terms.extend(quote!(.#key())),
            "permits" | "label" => {
                let value: Expr = meta.value()?.parse()?;
                terms.extend(quote!(.#key(#value)));
            }
            "wait" | "max_hold" | "min_hold" => {
                let duration = duration(meta.value()?.parse()?)?;
                terms.extend(quote!(.#key(#duration)));
            }
            _ => return Err(meta.error(format_args!("unknown argument `{key}`; the arguments are {KNOWN}"))),
        }
        seen.push(word);
        if seen.iter().filter(|word| matches!(word.as_str(), "shared" | "permits")).count() > 1 {
            return Err(meta.error("a lock is `shared` or has `permits`, not both"));
        }
        Ok(())
    });
    parser.parse2(input)?;
    let missing = |message| Error::new(Span::call_site(), message);
    let locks = locks.ok_or_else(|| missing("say where the locks are, such as `locks = self.locks`"))?;
    let name = name.ok_or_else(|| missing("name the lock, such as `name = \"order/{id}\"`"))?;
    let once = period.is_some();
    terms.extend(period.map(|period| quote!(.once_per(#period))));
    Ok(Arguments { request: quote!((#locks).request(#name) #terms), token, late, once })
}

fn lock_name(name: Expr) -> Result<TokenStream> {
    match name {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if text.value().is_empty() => {
            Err(Error::new(text.span(), "a lock's name is not empty"))
        }
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
            Ok(quote_spanned!(text.span()=> ::std::format!(#text)))
        }
        other => Ok(quote!(&(#other))),
    }
}

fn duration(value: Expr) -> Result<TokenStream> {
    let duration = match &value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
            parse_duration(&text.value()).map_err(|cause| Error::new(text.span(), cause))?
        }
        Expr::Lit(_) => {
            return Err(Error::new_spanned(
                value,
                "write a duration with a unit, such as \"2s\" or \"500ms\"",
            ));
        }
        other => return Ok(other.to_token_stream()),
    };
    let seconds = duration.as_secs();
    let nanos = duration.subsec_nanos();
    Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
}
