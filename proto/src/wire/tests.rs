//! Whatever one end writes, the other reads back unchanged.

use std::{sync::Arc, time::Duration};

use nearby_geo::{Area, Earth, Point};
use proptest::{collection::vec, option, prelude::*};
use prost::Message;

use super::*;
use crate::{cluster::Status, filter::attr, model::*};

fn any_id() -> impl Strategy<Value = Id> {
    prop_oneof![
        Just("fleet".into()),
        vec(any::<u8>(), 0..20).prop_map(Id::from)
    ]
}

fn any_point() -> impl Strategy<Value = Point> {
    (-90.0..=90.0, -180.0..=180.0).prop_map(|(lat, lon)| Point::new(lat, lon).unwrap())
}

fn any_attributes() -> impl Strategy<Value = Attributes> {
    let value = prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        (-1e9..1e9).prop_map(Value::Number),
        vec(any::<char>(), 0..4).prop_map(|text| Value::Text(text.into_iter().collect())),
    ];
    vec((prop::sample::select(&["a", "b", "é"][..]), value), 0..4)
        .prop_map(|pairs| Attributes::new(pairs.iter().map(|(k, v)| (*k, v.as_ref()))).unwrap())
}

prop_compose! {
    fn any_write()(
        key in (any_id(), any_id()),
        point in any_point(),
        attributes in option::of(any_attributes()),
        expiry in prop::sample::select(&[Expiry::Keep, Expiry::Never, Expiry::AfterMs(9)][..]),
        condition in prop::sample::select(&[Condition::Always, Condition::IfAbsent, Condition::IfPresent][..]),
        request_id in option::of(any_id()),
        mut observed_at_ms in option::of(any::<u64>()),
        kind in 0..8,
    ) -> Write {
        let set = attributes.clone().unwrap_or_default();
        let change = match kind {
            0 => Change::Delete,
            1 => Change::Update(Box::new(Update { set, remove: vec!["gone".into()], expiry })),
            2 => Change::Restore(Box::new(Object {
                attributes: set,
                observed_at_ms,
                score: Some(0.5),
                ..Object::new(key.1.clone(), point, 5)
            })),
            3 => Change::Remember(Box::new(match observed_at_ms.take() {
                Some(observed_at_ms) => Memo::Removed { observed_at_ms, until_ms: 8 },
                None => {
                    let written = Written { outcome: Outcome::Updated, previous: Some(point) };
                    Memo::Answered { digest: u64::MAX, written, until_ms: 8 }
                }
            })),
            _ => Change::Put(Put { point, attributes, expiry, condition }),
        };
        Write { key: Key::new(key.0, key.1), change, request_id, observed_at_ms }
    }
}

fn sent<M: Message + Default>(message: M) -> M {
    M::decode(&*message.encode_to_vec()).unwrap()
}

fn packed_puts(bytes: Vec<u8>) -> Result<Batch, Error> {
    let change = Some(pb::write::Change::PackedPuts(bytes.into()));
    Batch::read(vec![pb::Write { change }])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn writes_read_back(writes in vec(any_write(), 0..8)) {
        let batch = Batch::read(sent(write_request(&writes)).writes).unwrap();
        prop_assert_eq!((batch.writes, batch.invalid), (writes, vec![]));
    }

    #[test]
    fn damaged_packed_attributes_are_refused_or_sound(
        attributes in any_attributes(),
        damage in vec((any::<prop::sample::Index>(), prop_oneof![0..5u8, any::<u8>()]), 1..3),
    ) {
        let put = Put { attributes: Some(attributes), ..Put::new(Point::new(1.0, 2.0).unwrap()) };
        let mut bytes = Vec::new();
        packed::push_put(&mut bytes, &Write::delete("", ""), &put, None);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        for write in packed_puts(bytes).unwrap_or_default().writes {
            if let Change::Put(Put { attributes: Some(read), .. }) = write.change {
                prop_assert_eq!(Attributes::new(read.iter()), Ok(read.clone()));
            }
        }
    }

    #[test]
    fn hits_read_back(hits in vec((any_id(), any_point(), any_attributes()), 0..5)) {
        let hits = hits.into_iter().map(|(id, point, attributes)| {
            Hit { id, point, distance_m: point.lat().abs(), attributes, written_at_ms: 3 }
        });
        let found = Hits { hits: hits.collect(), ..Hits::default() };
        let mut read = Hits::default();
        hit_parts(found.clone(), true).try_for_each(|part| read.absorb(sent(part))).unwrap();
        prop_assert_eq!(read, found);
    }
}

#[test]
fn results_keep_their_places_around_invalid_writes() {
    let previous = Point::new(1.0, 2.0).ok();
    let moved = Written {
        outcome: Outcome::Updated,
        previous,
    };
    let busy = Error::new(ErrorKind::Overloaded, "busy").with_retry_after(Duration::from_secs(1));
    let bad = Error::invalid("point", "bad");
    let invalid = [(0, bad.clone()), (2, bad.clone())];
    let response = write_response(&[Ok(moved), Err(busy.clone())], &invalid, true);
    let expected = vec![Err(bad.clone()), Ok(moved), Err(bad), Err(busy)];
    assert_eq!(read_results(sent(response), 4), Ok(expected));
}

#[test]
fn searches_read_back() {
    let at = |lat, lon| Point::new(lat, lon).unwrap();
    let triangle = vec![at(0.0, 0.0), at(0.0, 2.0), at(1.0, 1.0), at(0.0, 0.0)];
    for region in [
        Region::Everywhere,
        Region::Radius { radius_m: 0.0 },
        Region::Ring {
            inner_m: 1.0,
            outer_m: 2.0,
        },
        Region::Box {
            width_m: 1.0,
            height_m: 2.0,
        },
        Region::Area(Area::viewport(170.0, 1.0, -170.0, 2.0).unwrap()),
        Region::Area(Area::polygon(vec![vec![triangle]]).unwrap()),
        Region::Area(Area::cells(["geohash:u09t".parse().unwrap()]).unwrap()),
    ] {
        let search = Search {
            query: Query {
                collection: Id::new(b"\xff"),
                from: Some(Origin::Object("ada".into())),
                region,
                earth: Earth::Wgs84,
                filter: Some(Arc::new(attr("it's").eq("a 'b'"))),
                max_age_ms: Some(0),
                consistency: Consistency::Stale,
                partial: true,
            },
            limit: Some(3),
            order: Order::Farthest,
            after: Some(Cursor {
                from: at(1.0, 2.0),
                distance_m: 3.0,
                id: "x".into(),
                search: 4,
            }),
            select: Select::None,
            explain: true,
        };
        let request = sent(pb::SearchRequest::try_from(&search).unwrap());
        assert_eq!(request.try_into(), Ok(search));
    }
}

#[test]
fn long_answers_come_in_small_parts() {
    let object = Object::new(vec![0xff; 4000].into(), Point::new(0.0, 0.0).unwrap(), 1);
    let page = ScanPage {
        objects: vec![object; 300],
        next: Some(7),
    };
    let mut read = ScanPage::default();
    for part in scan_parts(page.clone()) {
        assert!(part.encoded_len() < 2 << 20);
        assert_eq!(read.next, None);
        read.absorb(part).unwrap();
    }
    assert_eq!(read, page);
}

#[test]
fn an_error_survives_as_a_status() {
    let error = Error::invalid("filter", "ü: here").with_retry_after(Duration::from_millis(5));
    assert_eq!(from_status(&error.clone().into()), Some(error));
    assert_eq!(from_status(&tonic::Status::unavailable("proxy")), None);
}

#[test]
fn the_status_survives_as_a_document() {
    let status = Status {
        now_ms: 1_800_000_000_123,
        nodes: vec![Default::default()],
        ..Status::default()
    };
    assert_eq!(from_document(to_document(&status)), Ok(status));
}
