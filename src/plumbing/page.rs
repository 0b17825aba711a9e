//! A page of HTML in one file, which runs no script and loads nothing.

/// `title` and `heading` are our own words, and `body` is HTML.
pub fn standalone(title: &str, heading: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{title}</title><style>{}</style><main><h1>{heading}</h1>{body}</main></html>\n",
        include_str!("page.css")
    )
}
