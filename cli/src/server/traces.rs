//! Sends finished spans to an OpenTelemetry collector, as OTLP/HTTP in JSON.
//!
//! Spans that the collector does not take are dropped: a trace is never worth a delay.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use axum::http::{Request, Uri, header::CONTENT_TYPE};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use nearby_proto::trace::{self, Span};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const BATCH_SPANS_MAX: usize = 512;
const SEND_TIMEOUT: Duration = Duration::from_secs(5);
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// Values of OTLP's enums.
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

#[derive(Clone, clap::Args)]
pub struct Traces {
    /// Send traces to this OpenTelemetry collector, such as http://localhost:4318
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    trace_endpoint: Option<Uri>,

    /// The share of requests that a router traces
    #[arg(long, value_name = "SHARE", default_value = "0.001", value_parser = ratio)]
    trace_ratio: f64,
}

impl Traces {
    /// Exports for as long as the runtime lives.
    pub fn start(self, service: &'static str) {
        let Some(endpoint) = self.trace_endpoint else {
            return;
        };
        let mut finished = trace::start(self.trace_ratio);
        tokio::spawn(async move {
            let client = Client::builder(TokioExecutor::new()).build_http();
            let mut spans = Vec::new();
            while finished.recv_many(&mut spans, BATCH_SPANS_MAX).await > 0 {
                let batch = batch(service, spans.drain(..).map(|span| describe(&span)));
                if let Err(error) = send(&client, &endpoint, batch).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot send traces");
                    sleep(FAILURE_PAUSE).await;
                }
            }
        });
    }
}

async fn send(client: &Client<HttpConnector, String>, endpoint: &Uri, batch: Value) -> Result<()> {
    let request = Request::post(endpoint).header(CONTENT_TYPE, "application/json");
    let request = client.request(request.body(batch.to_string())?);
    let status = timeout(SEND_TIMEOUT, request).await??.status();
    ensure!(status.is_success(), "the collector answered {status}");
    Ok(())
}

fn batch(service: &str, spans: impl Iterator<Item = Value>) -> Value {
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let resource = [
        attribute("service.name", service),
        attribute("service.version", env!("CARGO_PKG_VERSION")),
        attribute(
            "service.instance.id",
            &format!("{host}/{}", std::process::id()),
        ),
    ];
    json!({"resourceSpans": [{
        "resource": {"attributes": resource},
        "scopeSpans": [{"scope": {"name": "nearby"}, "spans": Value::from_iter(spans)}],
    }]})
}

fn describe(span: &Span) -> Value {
    let unix_ns = |time: SystemTime| {
        time.duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos()
    };
    json!({
        "traceId": format!("{:032x}", u128::from_be_bytes(span.id.trace)),
        "spanId": format!("{:016x}", span.id.span),
        "parentSpanId": span.parent.map_or(String::new(), |id| format!("{id:016x}")),
        "name": span.name,
        "kind": KIND_SERVER,
        "startTimeUnixNano": unix_ns(span.began).to_string(),
        "endTimeUnixNano": unix_ns(span.began + span.took).to_string(),
        "attributes": Value::from_iter(span.attributes.iter().map(|(k, v)| attribute(k, v))),
        "status": span.error.map_or(json!({}), |why| json!({"code": STATUS_ERROR, "message": why})),
    })
}

fn attribute(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

fn endpoint(text: &str) -> Result<Uri, &'static str> {
    let base = text.trim_end_matches('/').trim_end_matches("/v1/traces");
    let uri = format!("{base}/v1/traces").parse::<Uri>().ok();
    uri.filter(|uri| uri.scheme_str() == Some("http"))
        .ok_or("give the collector's OTLP/HTTP address, without TLS, such as http://localhost:4318")
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text
        .parse()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or("give a number from 0 to 1")
}
