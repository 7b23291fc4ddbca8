//! The attribute macro of leasehold. Use it as `leasehold::locked`, where it is documented.

mod arguments;
mod expand;

use proc_macro::TokenStream;

#[allow(missing_docs, reason = "documented where it is re-exported, so that its example can use `leasehold`")]
#[proc_macro_attribute]
pub fn locked(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The item is kept beside an error, so that its callers do not fail too.
    let expanded = expand::expand(arguments.into(), item.clone());
    expanded.unwrap_or_else(|error| error.into_compile_error().into_iter().chain(item).collect()).into()
}
