//! The plain gRPC calls, as a client generated from `nearby.proto` makes them.

use futures::{TryStreamExt, stream};
use nearby_proto::{
    pb::v1::{self as pb, nearby_client::NearbyClient, query::*, write::Change, write_result},
    wire::to_document,
};
use serde_json::json;
use tonic::{Code, Response, Status, Streaming, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::harness::{Server, eventually};

async fn channel(server: &Server) -> Channel {
    let endpoint = Channel::from_shared(format!("http://{}", server.grpc)).unwrap();
    endpoint.connect().await.unwrap()
}

async fn parts<T>(response: Result<Response<Streaming<T>>, Status>) -> Vec<T> {
    response.unwrap().into_inner().try_collect().await.unwrap()
}

fn put(id: &str, lat: f64, lon: f64) -> pb::PutRequest {
    pb::PutRequest {
        collection: "c".into(),
        id: id.into(),
        point: Some(pb::Point { lat, lon }),
        ..Default::default()
    }
}

fn batch(puts: impl IntoIterator<Item = pb::PutRequest>) -> pb::WriteRequest {
    let write = |put| pb::Write {
        change: Some(Change::Put(Box::new(put))),
    };
    pb::WriteRequest {
        writes: puts.into_iter().map(write).collect(),
        ..Default::default()
    }
}

fn search(lat: f64, lon: f64, region: Option<Region>) -> pb::SearchRequest {
    let origin = Some(Origin::Near(pb::Point { lat, lon }));
    let query = pb::Query {
        collection: "c".into(),
        origin,
        region,
        ..Default::default()
    };
    pb::SearchRequest {
        query: Some(query),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_generated_client_writes_and_reads() {
    let server = Server::serve(&[]);
    let mut rpc = NearbyClient::new(channel(&server).await);
    let attributes = Some(to_document(&json!({"seats": 4, "note": "new"})));
    let written = rpc
        .put(pb::PutRequest {
            attributes,
            ..put("a", 40.0, 179.0)
        })
        .await;
    assert_eq!(written.unwrap().get_ref().outcome(), pb::Outcome::Created);
    let update = pb::UpdateRequest {
        collection: "c".into(),
        id: "a".into(),
        attributes: Some(to_document(&json!({"free": true, "note": null}))),
        ..Default::default()
    };
    rpc.update(update).await.unwrap();
    let get = pb::GetRequest {
        collection: "c".into(),
        id: "a".into(),
        consistency: 0,
    };
    let object = rpc.get(get).await.unwrap().into_inner().object.unwrap();
    assert_eq!(
        object.attributes,
        Some(to_document(&json!({"seats": 4, "free": true})))
    );

    let batches = [
        batch([put("b", 1.0, 1.0), put("bad", f64::NAN, 1.0)]),
        batch([put("b", 2.0, 2.0)]),
    ];
    let answers = parts(rpc.write_stream(stream::iter(batches)).await).await;
    let said = answers
        .into_iter()
        .flat_map(|answer| answer.results)
        .map(|row| match row.result.unwrap() {
            write_result::Result::Written(written) => format!("{:?}", written.outcome()),
            write_result::Result::Error(error) => format!("{}: {}", error.field, error.message),
        });
    assert_eq!(
        Vec::from_iter(said),
        [
            "Created",
            "point: latitude NaN is not between -90 and 90",
            "Updated"
        ]
    );

    let across = json!({"type": "Polygon", "coordinates": [[[178, 42], [178, 39], [-179, 39], [-179, 42], [178, 42]]]});
    let searches = vec![
        search(0.0, 0.0, Some(Region::Geojson(across.to_string()))),
        search(0.0, 0.0, Some(Region::RadiusM(-1.0))),
        search(0.0, 0.0, None),
    ];
    let answers = parts(rpc.search_many(pb::SearchManyRequest { searches }).await).await;
    let said = answers
        .into_iter()
        .map(|answer| match answer.result.unwrap() {
            pb::search_many_response::Result::Found(found) => (
                answer.index,
                found.hits.into_iter().map(|hit| hit.id).collect(),
            ),
            pb::search_many_response::Result::Error(error) => (answer.index, error.field),
        });
    assert_eq!(
        Vec::from_iter(said),
        [(0, "a".into()), (1, "radius".into()), (2, "ba".into())]
    );

    let replace = pb::ReplaceCollectionRequest {
        collection: "c".into(),
        objects: vec![object.clone()],
    };
    rpc.replace_collection(replace.clone()).await.unwrap();
    let mut from_the_future = replace;
    from_the_future.objects[0].observed_at_ms = Some(1 << 50);
    let refused = rpc.replace_collection(from_the_future).await.unwrap_err();
    assert!(refused.message().contains("observed_at"), "{refused}");
    let scan = pb::ScanRequest {
        collection: "c".into(),
        ..Default::default()
    };
    assert_eq!(
        parts(rpc.scan(scan).await).await,
        [pb::ScanResponse {
            objects: vec![object],
            next: 0
        }]
    );
}

#[tokio::test]
async fn listings_go_on_past_one_step() {
    let server = Server::serve(&[]);
    let mut rpc = NearbyClient::new(channel(&server).await);
    let own = |n: u32| pb::PutRequest {
        collection: format!("c{n}"),
        ..put("a", 1.0, 1.0)
    };
    let puts = (0..2100).flat_map(|n| [own(n), put(&n.to_string(), 1.0, 1.0)]);
    rpc.write(batch(puts)).await.unwrap();

    let names = parts(rpc.list_collections(pb::ListCollectionsRequest {}).await).await;
    assert_eq!(
        names
            .iter()
            .map(|part| part.collections.len())
            .sum::<usize>(),
        2101
    );
    let scan = pb::ScanRequest {
        collection: "c".into(),
        ..Default::default()
    };
    let pages = parts(rpc.scan(scan).await).await;
    assert_eq!(
        pages.iter().map(|part| part.objects.len()).sum::<usize>(),
        2100
    );
}

#[tokio::test]
async fn errors_carry_their_kind_and_field() {
    let server = Server::serve(&[]);
    let mut rpc = NearbyClient::new(channel(&server).await);
    #[track_caller]
    fn check<T: std::fmt::Debug>(result: Result<T, Status>, field: &str, says: &str) {
        let status = result.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert_eq!(status.metadata().get("nearby-kind").unwrap(), "invalid");
        assert_eq!(status.metadata().get("nearby-field").unwrap(), field);
        assert!(status.message().contains(says), "{status}");
    }

    check(
        rpc.put(put("a", 151.2, -33.9)).await,
        "point",
        "look swapped",
    );
    check(rpc.put(put("a", 0.0, f64::INFINITY)).await, "point", "inf");
    check(rpc.put(pb::PutRequest::default()).await, "point", "missing");
    let attributes = Some(to_document(&json!({"tags": ["a"]})));
    check(
        rpc.put(pb::PutRequest {
            attributes,
            ..put("a", 0.0, 0.0)
        })
        .await,
        "attributes",
        "\"tags\"",
    );
    check(
        rpc.put(pb::PutRequest {
            condition: 9,
            ..put("a", 0.0, 0.0)
        })
        .await,
        "condition",
        "9",
    );
    check(
        rpc.write(batch(vec![put("a", 0.0, 0.0); 10_001])).await,
        "writes",
        "10000",
    );

    check(rpc.search(search(f64::NAN, 0.0, None)).await, "near", "NaN");
    let forged = pb::SearchRequest {
        cursor: "AAAAAAAAAAAA".into(),
        ..search(0.0, 0.0, None)
    };
    check(rpc.search(forged).await, "cursor", "not a cursor");
    let bow_tie =
        json!({"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]]});
    check(
        rpc.search(search(0.0, 0.0, Some(Region::Geojson(bow_tie.to_string()))))
            .await,
        "geojson",
        "crosses itself",
    );
    let cells = Region::Cells(pb::Cells {
        cells: vec!["é".repeat(50_000)],
    });
    check(
        rpc.search(search(0.0, 0.0, Some(cells))).await,
        "cells",
        "ééé",
    );

    let oversized = rpc
        .put(put(&"x".repeat(17 << 20), 0.0, 0.0))
        .await
        .unwrap_err();
    assert!(oversized.message().contains("16777216"), "{oversized}");
    let names = parts(rpc.list_collections(pb::ListCollectionsRequest {}).await).await;
    assert!(names[0].collections.is_empty());
}

#[tokio::test]
async fn health_and_reflection_answer() {
    let server = Server::serve(&[]);
    let channel = channel(&server).await;
    let serving = async || {
        let request = HealthCheckRequest {
            service: "nearby.v1.Nearby".into(),
        };
        let health = HealthClient::new(channel.clone())
            .check(request)
            .await
            .unwrap();
        (health.get_ref().status() == ServingStatus::Serving).then_some(())
    };
    eventually("it is serving", serving).await;

    let questions =
        ["nearby.v1.Nearby", "google.protobuf.Struct"].map(|symbol| ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::FileContainingSymbol(symbol.into())),
        });
    let mut reflection = ServerReflectionClient::new(channel);
    let answers = parts(
        reflection
            .server_reflection_info(stream::iter(questions))
            .await,
    )
    .await;
    let files = answers.iter().filter(|answer| {
        matches!(
            answer.message_response,
            Some(MessageResponse::FileDescriptorResponse(_))
        )
    });
    assert_eq!(files.count(), 2);
}
