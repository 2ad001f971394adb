//! What a running cluster tells its operator: metrics and traces.

use std::collections::BTreeSet;

use axum::{Json, routing::post};
use nearby_client::Point;
use serde_json::Value;
use tokio::{net::TcpListener, sync::mpsc};

use crate::harness::{Cluster, Server, eventually};

const READERS_OF_METRICS: [&str; 3] = [
    include_str!("../../../helm/nearby/files/dashboard.json"),
    include_str!("../../../helm/nearby/files/alerts.yaml"),
    include_str!("../../../docs/monitoring.md"),
];

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    words.filter(|word| word.starts_with("nearby_")).collect()
}

async fn put_and_search(router: &Server) {
    let cabs = router.client().await.collection("cabs");
    let paris = Point::new(48.8584, 2.2945).unwrap();
    cabs.put("ada", paris).await.unwrap();
    cabs.near(paris).radius_m(100.0).await.unwrap();
    cabs.near_object("nobody").await.unwrap_err();
}

#[tokio::test]
async fn dashboard_alerts_and_docs_name_only_live_metrics() {
    let Cluster { nodes, router } = &Cluster::start(1, &["--shards=2", "--replication=1"]);
    put_and_search(router).await;
    let of_router = router.get("/metrics").1;
    for line in [
        r#"nearby_operations_total{operation="search"} 2"#,
        r#"nearby_errors_total{kind="not_found",operation="search"} 1"#,
        r#"nearby_request_duration_seconds_bucket{operation="write",le="+Inf"} 1"#,
        "nearby_search_fanout_sum 1",
        "nearby_pending_work 0",
    ] {
        assert!(
            of_router.lines().any(|it| it == line),
            "{line}\n{of_router}"
        );
    }
    let with_shards = |text: &String| text.contains("nearby_cluster_shard_objects");
    let of_node = async || Some(nodes[0].get("/metrics").1).filter(with_shards);
    let scraped = eventually("the controller's figures", of_node).await + &of_router;
    let live = metric_names(&scraped);
    for text in READERS_OF_METRICS {
        let named = metric_names(text);
        assert!(named.len() > 10);
        assert_eq!(named.difference(&live).next(), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_follows_a_search_from_router_to_node() {
    let (sender, mut exports) = mpsc::unbounded_channel();
    let collect = post(async move |Json(export): Json<Value>| _ = sender.send(export));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("--trace-endpoint=http://{}", listener.local_addr().unwrap());
    let collector = axum::Router::new().route("/v1/traces", collect);
    tokio::spawn(axum::serve(listener, collector).into_future());

    let mut cluster = Cluster::start(1, &["--shards=2", "--replication=1", &endpoint]);
    let flags = [endpoint, "--trace-ratio=1".into()];
    cluster.router.args.extend(flags);
    cluster.router.restart();
    put_and_search(&cluster.router).await;

    let mut spans: Vec<Value> = Vec::new();
    eventually("a search with a shard's read under it", async || {
        while let Ok(export) = exports.try_recv() {
            assert!(!export.to_string().contains("48.858"));
            let batch = &export["resourceSpans"][0]["scopeSpans"][0]["spans"];
            spans.extend(batch.as_array().unwrap().iter().cloned());
        }
        let search = spans.iter().find(|span| span["name"] == "search")?;
        let read = spans
            .iter()
            .find(|s| s["parentSpanId"] == search["spanId"])?;
        assert!(read["name"] == "shard read" && read["traceId"] == search["traceId"]);
        Some(())
    })
    .await;
}
