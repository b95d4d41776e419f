//! The dashboard at `/` and its files, which are built into the binary. They hold no data, so they need no token.

use std::io::Write;
use std::sync::OnceLock;

use axum::extract::Path;
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH,
    REFERRER_POLICY, VARY,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use millrace_model::quote;

use super::ApiError;
use super::routes::{Routes, route};

/// With no trusted type allowed, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

struct Asset {
    path: &'static str,
    bytes: &'static [u8],
    /// Made at the first request, so that a gateway nobody looks at pays nothing.
    gzipped: OnceLock<Option<Vec<u8>>>,
}

macro_rules! assets {
    ($($folder:literal: [$($file:literal)*])*) => {
        static ASSETS: [Asset; [$($($file,)*)*].len()] = [$($(Asset::new(
            concat!($folder, "/", $file),
            include_bytes!(concat!("../../../web/", $folder, "/", $file)),
        ),)*)*];
    };
}

static INDEX: Asset = Asset::new("index.html", include_bytes!("../../../web/index.html"));

assets! {
    "charts": ["bands.js" "chart.js" "heatmap.js" "result.js" "sparkline.js" "spectrum.js" "trend.js" "waterfall.js"]
    "lib": ["api.js" "dom.js" "format.js" "route.js" "scope.js" "storage.js" "toml.js"]
    "parts": [
        "alert.js" "controls.js" "dialog.js" "explorer.js" "gauges.js" "notes.js" "panel.js" "picker.js" "preview.js"
        "probe.js" "standings.js" "virtual.js" "withdraw.js"
    ]
    "shell": ["header.js" "main.js" "scrubber.js" "theme.js" "token.js"]
    "state": [
        "boards.js" "catalog.js" "fragments.js" "glances.js" "health.js" "history.js" "live.js" "moment.js" "query.js"
        "record.js" "spectra.js" "standing.js" "trial.js"
    ]
    "style": ["base.css" "charts.css" "icon.svg" "parts.css" "plant.css" "print.css" "setup.css" "shell.css" "views.css"]
    "vendor": ["uplot.css" "uplot.js"]
    "views": [
        "activity.js" "add-modbus.js" "add-mqtt.js" "add-opcua.js" "add.js" "alerts.js" "backtest-form.js" "backtest.js"
        "boards.js" "fragment.js" "kiosk.js" "machine.js" "plant-list.js" "plant-rows.js" "plant-tiles.js" "plant.js"
        "report-figures.js" "report.js" "rules.js" "sensor.js" "setup.js" "sources.js" "sql.js" "vibration-facts.js"
        "vibration.js" "welcome.js"
    ]
}

impl Asset {
    const fn new(path: &'static str, bytes: &'static [u8]) -> Asset {
        Asset { path, bytes, gzipped: OnceLock::new() }
    }

    fn content_type(&self) -> &'static str {
        match self.path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        }
    }

    fn gzipped(&self) -> Option<&[u8]> {
        let compress = || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(self.bytes).and_then(|()| encoder.finish()).ok()
        };
        self.gzipped.get_or_init(compress).as_deref()
    }

    /// A browser asks each time whether its copy still holds, so an upgrade never mixes old modules with new.
    fn respond(&'static self, request: &HeaderMap) -> Response {
        let asked = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let tag = format!("W/\"{:016x}\"", xxhash_rust::xxh3::xxh3_64(self.bytes));
        let headers = [
            (CONTENT_TYPE, self.content_type()),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-cache"),
            (VARY, "accept-encoding"),
            (ETAG, tag.as_str()),
        ];
        if asked(IF_NONE_MATCH).contains(&tag) {
            return (StatusCode::NOT_MODIFIED, headers).into_response();
        }
        let takes_gzip = asked(ACCEPT_ENCODING).split(',').any(|coding| coding.trim() == "gzip");
        match takes_gzip.then(|| self.gzipped()).flatten() {
            Some(gzipped) => (headers, [(CONTENT_ENCODING, "gzip")], gzipped).into_response(),
            None => (headers, self.bytes).into_response(),
        }
    }
}

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, None, page);
    route!(routes, None, asset);
}

/// The dashboard
#[utoipa::path(get, path = "/", responses((status = 200, description = "The page", content_type = "text/html")))]
async fn page(headers: HeaderMap) -> Response {
    INDEX.respond(&headers)
}

/// A script, style sheet or image of the dashboard
#[utoipa::path(get, path = "/assets/{folder}/{file}", params(("folder" = String, Path), ("file" = String, Path)),
    responses((status = 200, description = "The file")))]
async fn asset(Path((folder, file)): Path<(String, String)>, headers: HeaderMap) -> Result<Response, ApiError> {
    let path = format!("{folder}/{file}");
    let asset = ASSETS.iter().find(|asset| asset.path == path);
    Ok(asset.ok_or_else(|| ApiError::not_found(format!("there is no file {}", quote(&path))))?.respond(&headers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_that_is_named_is_built_in() {
        let mut named = Vec::new();
        for asset in ASSETS.iter().chain([&INDEX]).filter(|asset| !asset.path.starts_with("vendor/")) {
            let folder = asset.path.split('/').next().unwrap();
            for text in std::str::from_utf8(asset.bytes).unwrap().split('"') {
                let beside = text.strip_prefix("./").map(|file| format!("{folder}/{file}"));
                named.extend(beside.or(text.strip_prefix("../").or(text.strip_prefix("assets/")).map(String::from)));
            }
        }
        named.sort();
        named.dedup();
        let mut built_in = Vec::from_iter(ASSETS.iter().map(|asset| asset.path));
        built_in.sort();
        assert_eq!(named, built_in);
    }

    #[test]
    fn the_first_load_is_under_300_kb() {
        let bytes: usize = ASSETS.iter().chain([&INDEX]).map(|asset| asset.gzipped().unwrap().len()).sum();
        assert!(bytes < 300_000, "{bytes}");
    }

    #[test]
    fn a_file_goes_compressed_if_asked_and_not_at_all_if_known() {
        let plain = INDEX.respond(&HeaderMap::new());
        assert_eq!(plain.headers().get(CONTENT_ENCODING), None);
        assert_eq!(plain.headers()[CONTENT_SECURITY_POLICY], POLICY);
        let compressed = INDEX.respond(&HeaderMap::from_iter([(ACCEPT_ENCODING, "br, gzip".parse().unwrap())]));
        assert_eq!(compressed.headers()[CONTENT_ENCODING], "gzip");
        let known = HeaderMap::from_iter([(IF_NONE_MATCH, plain.headers()[ETAG].clone())]);
        assert_eq!(INDEX.respond(&known).status(), StatusCode::NOT_MODIFIED);
        assert_eq!(ASSETS[0].respond(&known).status(), StatusCode::OK);
    }
}
