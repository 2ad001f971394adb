//! Serves the map console from the binary. Its files hold no data, so they need no token.

use std::str::FromStr;

use axum::{
    http::{HeaderValue, header},
    routing::get,
};
use serde_json::json;

use super::{Origin, extract::Caller, reply};
use crate::Router;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_bytes!(concat!("../../console/", $name)) as &[u8])),*]
    };
}

/// The address of a street map's tiles, such as `https://tiles.example.com/{z}/{x}/{y}.png`.
#[derive(Clone, Debug)]
pub struct Tiles {
    url: String,
    origin: Origin,
}

impl FromStr for Tiles {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let complete = ["{z}", "{x}", "{y}"].iter().all(|part| url.contains(part));
        let path_at = url.match_indices('/').nth(2).filter(|_| complete);
        let origin = path_at.and_then(|(at, _)| url[..at].parse().ok());
        Ok(Self {
            url: url.into(),
            origin: origin.ok_or("give a URL such as https://tiles.example.com/{z}/{x}/{y}.png")?,
        })
    }
}

pub fn routes(tiles: Option<Tiles>, credit: Option<String>) -> axum::Router<Router> {
    let tile_origin = tiles.as_ref().map_or("", |tiles| &tiles.origin.0);
    let policy = format!(
        "default-src 'self'; img-src 'self' {tile_origin}; frame-ancestors 'none'; \
         base-uri 'none'; form-action 'none'"
    );
    let policy = HeaderValue::from_str(&policy).expect("an origin is plain ASCII");
    // A tile URL may hold a key, so only a caller with a token gets it.
    let settings = json!({"tile_url": tiles.map(|tiles| tiles.url), "tile_credit": credit});
    let settings = get(move |_: Caller| async move { reply::json(&settings) });
    let mut routes = axum::Router::new().route("/console/settings.json", settings);

    for (name, bytes) in files![
        "index.html",
        "style.css",
        "icon.svg",
        "api.js",
        "backdrop.js",
        "cluster.js",
        "dom.js",
        "layers.js",
        "main.js",
        "map.js",
        "results.js",
        "cities.json",
        "towns.png",
    ] {
        let headers = [
            (header::CONTENT_TYPE, HeaderValue::from_static(kind(name))),
            (header::CONTENT_SECURITY_POLICY, policy.clone()),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        ];
        let path = match name {
            "index.html" => "/".to_owned(),
            name => format!("/console/{name}"),
        };
        routes = routes.route(&path, get((headers, bytes)));
    }
    routes
}

fn kind(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "image/png",
    }
}
