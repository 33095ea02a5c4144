//! The dashboard: static assets embedded in the binary, and server-rendered charts.
//!
//! The assets contain no broker data, so they need no token.

mod charts;
mod history;
mod plot;

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_FRAME_OPTIONS};
use axum::routing::get;

pub use self::charts::{ChartsDoc, build_charts_route};

/// Allows only same-origin scripts and styles. With Trusted Types and no policy, the browser
/// refuses to parse any string as markup. The charts need `data:` images.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                      img-src 'self' data:; connect-src 'self'; base-uri 'none'; \
                      form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const SECURITY_HEADERS: [(HeaderName, &str); 5] = [
    (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
    (X_FRAME_OPTIONS, "DENY"),
    (REFERRER_POLICY, "no-referrer"),
    (
        HeaderName::from_static("cross-origin-opener-policy"),
        "same-origin",
    ),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        "same-origin",
    ),
];

/// The path, the media type and the content of each file.
macro_rules! assets {
    ($($media:literal: $($name:literal)+;)+) => {
        [$($((
            concat!("/assets/", $name),
            concat!($media, "; charset=utf-8"),
            include_str!(concat!("dashboard/assets/", $name)),
        ),)+)+]
    };
}

pub fn build_router() -> Router {
    let index = (
        "/",
        "text/html; charset=utf-8",
        include_str!("dashboard/index.html"),
    );
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css":
            "style/base.css" "style/clients.css" "style/overview.css" "style/shell.css"
            "style/topics.css" "style/widgets.css";
        "text/javascript":
            "main.js"
            "lib/api.js" "lib/confirm.js" "lib/dom.js" "lib/drops.js" "lib/flow.js" "lib/format.js"
            "lib/pagination.js" "lib/poll.js" "lib/route.js" "lib/theme.js" "lib/widgets.js"
            "overview/bridges.js" "overview/charts.js" "overview/lag.js" "overview/loss.js"
            "overview/resources.js" "overview/summary.js"
            "pages/client.js" "pages/clients.js" "pages/overview.js" "pages/publish.js"
            "pages/sign-in.js" "pages/topics.js"
            "topics/detail.js" "topics/feed.js" "topics/level.js" "topics/live.js" "topics/tree.js"
            "topics/watch.js";
    };
    let add_route = |router: Router, (path, media, content): (_, &'static str, &'static str)| {
        router.route(
            path,
            get((SECURITY_HEADERS, [(CONTENT_TYPE, media)], content)),
        )
    };
    assets
        .into_iter()
        .chain([index])
        .fold(Router::new(), add_route)
}
