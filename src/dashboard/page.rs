//! The page itself, embedded, and the headers that keep a browser from doing more with it.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{Html, Response};
use axum::routing::get;

macro_rules! assets {
    ($($name:literal),+) => { [$((concat!("/", $name), include_str!(concat!("assets/", $name)))),+] };
}

pub(super) fn routes() -> Router {
    let assets = assets![
        "actions.js",
        "api.js",
        "chart.js",
        "detail.js",
        "dom.js",
        "explain.js",
        "failures.js",
        "format.js",
        "graph.js",
        "icon.svg",
        "layout.js",
        "main.js",
        "overview.js",
        "style.css",
        "tables.js"
    ];
    assets.into_iter().fold(Router::new().route("/", get(index)), |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        router.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}

/// Every link in the page is relative. From `/admin/broker` a browser would look for them in
/// `/admin/`, so the page is told the last part of its own path.
async fn index(OriginalUri(uri): OriginalUri) -> Html<String> {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let as_text: String = last
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.into() } else { format!("&#{};", u32::from(c)) })
        .collect();
    let base = if last.is_empty() { "./".into() } else { format!("./{as_text}/") };
    Html(include_str!("assets/index.html").replace("{base}", &base))
}

pub(super) fn secure(router: Router) -> Router {
    router.layer(map_response(async |mut response: Response| {
        for (name, value) in [
            (
                header::CONTENT_SECURITY_POLICY,
                "default-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'self'",
            ),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }))
}
