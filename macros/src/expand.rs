//! Wraps a function's body in a scoped run.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result, ReturnType};

use crate::arguments::{self, Arguments};

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let not_a_function =
        |error: Error| Error::new(error.span(), "#[locked] goes on an async function with a body");
    let ItemFn { attrs, vis, sig, block } = syn::parse2(item).map_err(not_a_function)?;
    if sig.asyncness.is_none() {
        return Err(Error::new_spanned(
            sig.fn_token,
            "#[locked] needs an `async fn`, since taking a lock waits",
        ));
    }
    let ReturnType::Type(_, output) = &sig.output else {
        let message =
            "#[locked] needs a function that returns a Result whose error converts from leasehold::Error";
        return Err(Error::new_spanned(&sig.ident, message));
    };
    let Arguments { request, token, late, once } = arguments::parse(arguments)?;

    let [guard, error_of, value, error] =
        ["guard", "error_of", "value", "error"].map(|name| Ident::new(name, Span::mixed_site()));
    let token = token.map(|token| quote!(let #token = #guard.token();));
    // An async block has no return type. An early return that never runs gives it one, so that the body coerces.
    let typed = (!names_impl(output.to_token_stream())).then(|| {
        quote! {
            if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#output> {
                return never;
            }
        }
    });
    let statements = &block.stmts;
    // Spanned so that a return type which cannot carry the error is the one pointed at.
    let or_return = quote_spanned!(output.span()=> ?);
    let run = if once { quote!(try_run) } else { quote!(run) };
    // A closure that is called where it stands does not learn its arguments' types. One that is passed on does.
    let late = late.map(|late| {
        quote! {
            ::core::result::Result::Err((::core::option::Option::Some(#value), #error)) => {
                fn __late<T, E, R>(value: T, error: E, late: impl ::core::ops::FnOnce(T, E) -> R) -> R {
                    late(value, error)
                }
                __late(#value, #error, #late)
            }
        }
    });
    Ok(quote! {
        #(#attrs)* #vis #sig {
            let #guard = #request.acquire().await #or_return;
            #token
            let #error_of = #guard.loss_namer();
            match #guard.#run(async move { #typed #(#statements)* }).await.into_parts(#error_of) {
                ::core::result::Result::Ok(#value) => #value,
                #late
                ::core::result::Result::Err((_, #error)) => ::core::result::Result::Err(#error) #or_return,
            }
        }
    })
}

fn names_impl(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Group(group) => names_impl(group.stream()),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misuse_gets_an_error_that_says_what_to_write() {
        let (terms, function) = ("locks = l, name = \"a\"", "async fn f() -> Result<()> { Ok(()) }");
        for (arguments, item, expected) in [
            (terms, "struct S;", "goes on an async function"),
            (terms, "fn f() -> Result<()> { Ok(()) }", "needs an `async fn`"),
            (terms, "async fn f() {}", "returns a Result"),
            ("name = \"a\"", function, "locks = self.locks"),
            ("locks = l", function, "name the lock"),
            ("locks = l, name = \"\"", function, "is not empty"),
            ("locks = l, name = \"a\", name = \"b\"", function, "`name` is given twice"),
            ("locks = l, name = \"a\", timeout = \"1s\"", function, "unknown argument `timeout`"),
            ("locks = l, name = \"a\", wait = 5", function, "with a unit"),
            ("locks = l, name = \"a\", max_hold = \"soon\"", function, "with a unit"),
            ("locks = l, name = \"a\", once_per = \"5M\"", function, "m for minutes"),
            ("locks = l, name = \"a\", shared, permits = 2", function, "not both"),
        ] {
            let error = expand(arguments.parse().unwrap(), item.parse().unwrap()).unwrap_err().to_string();
            assert!(error.contains(expected), "{arguments} on {item}: {error}");
        }
    }
}
