//! One shard's storage and reads against a plain list, and its refusals. The protocol between
//! shards is tested in `tests/simulation`.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use nearby_geo::{Area, Earth, Point};
use nearby_proto::{filter::attr, map::ShardSet, model::*, shard::*};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    Applied, Effort, Entry, Homes, Machine, Shard, ShardId, pages::SLICE_OBJECTS, select,
    store::Store,
};

fn object(random: &mut StdRng, id: Id) -> Object {
    let [lat, lon] = [(); 2].map(|()| f64::from(random.random_range(0..80)) / 100.0);
    let seats = ValueRef::Number(random.random_range(0..8).into());
    let mut object = Object::new(
        id,
        Point::new(lat, lon).unwrap(),
        random.random_range(0..100),
    );
    if random.random() {
        object.attributes = Attributes::new([("seats", seats)]).unwrap();
        object.expires_at_ms = random.random_bool(0.3).then(|| random.random_range(0..100));
        object.observed_at_ms = random.random_bool(0.3).then(|| random.random_range(0..3));
        object.score = random.random_bool(0.1).then_some(1.5);
    }
    object
}

#[test]
fn a_store_agrees_with_a_map() {
    let mut random = StdRng::seed_from_u64(2);
    let (mut store, mut model) = (Store::new(7), BTreeMap::new());
    for step in 0..6000 {
        let id = Id::from(format!(
            "{:>1$}",
            random.random_range(0..150),
            13 + step % 3
        ));
        let slot = store.find(&id);
        assert_eq!(store.find_each([&id].into_iter())[0], slot);
        assert_eq!(slot.map(|slot| store.object(slot)), model.remove(&id));
        let new = object(&mut random, id.clone());
        match (
            slot,
            random.random_bool(if step < 3000 { 0.8 } else { 0.03 }),
        ) {
            (Some(slot), true) => store.update(slot, &new),
            (None, true) => store.insert(new.clone()),
            (slot, false) => {
                slot.into_iter().for_each(|slot| store.remove(slot));
                continue;
            }
        }
        model.insert(id, new);
        assert_eq!(store.len() as usize, model.len());
        let first_expiry = model.values().filter_map(|o| o.expires_at_ms).min();
        assert_eq!(store.first_expiry().map(|first| first.0), first_expiry);
    }
}

#[test]
fn a_save_is_of_one_moment_whatever_changes_between_its_slices() {
    let name = Id::from("fleet");
    for seed in 0..6 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut shard = Solo::new().0;
        let mut ids = (0..).map(|n: u32| Id::from(n.to_string()));
        shard.stores.edit(&name, |store| {
            for id in ids.by_ref().take(3 * SLICE_OBJECTS + 7) {
                store.insert(object(random, id));
            }
        });
        let expected = shard.save().finish(&shard);
        let (mut saving, other) = (shard.save(), shard.save());
        for (turn, slice) in (0..).zip(saving.later) {
            if turn == seed {
                shard.stores.take(&name);
            }
            shard.stores.edit(&name, |store| {
                for id in ids.by_ref().take(3000) {
                    store.insert(object(random, id));
                    let slot = random.random_range(0..store.len());
                    store.update(slot, &object(random, store.row(slot).id.clone()));
                    for _ in 0..random.random_range(0..3).min(store.len()) {
                        store.remove(random.random_range(0..store.len()));
                    }
                }
            });
            saving.pages.extend(slice(&shard));
        }
        assert!(saving.pages == expected, "seed {seed}");
        assert!(other.finish(&shard) == expected, "seed {seed}");

        let mut loaded = shard.blank();
        expected.iter().for_each(|page| loaded.load(page).unwrap());
        assert!(loaded.save().finish(&loaded) == expected, "seed {seed}");
    }
}

#[test]
fn reads_equal_a_scan_or_give_up() {
    let mut random = StdRng::seed_from_u64(3);
    let objects: Vec<_> = (0..5000)
        .map(|n| object(&mut random, n.to_string().into()))
        .collect();
    let mut store = Store::new(7);
    objects.iter().for_each(|o| store.insert(o.clone()));
    let mut brief_answers = 0;
    for _ in 0..80 {
        let (from, now_ms) = (
            object(&mut random, Id::default()).point,
            random.random_range(0..50),
        );
        let selection = Selection {
            collection: Id::default(),
            area: Area::circle(from, random.random_range(0.0..120e3)).unwrap(),
            earth: Earth::Sphere,
            filter: (random.random::<bool>())
                .then(|| attr("seats").ge(random.random_range(0..10)).into()),
            written_since_ms: random.random_range(0..2) * 40,
            except: random.random::<bool>().then(|| "7".into()),
        };
        let ranking = Ranking {
            selection: selection.clone(),
            from,
            limit: random
                .random::<bool>()
                .then(|| 1 << random.random_range(0..13)),
            order: Order::Nearest,
            after: random.random_bool(0.2).then(|| (5e3, "3".into())),
            select: Select::All,
            timed: false,
        };
        let selected = (objects.iter()).filter(|o| selection.holds(o) && !o.is_expired(now_ms));
        let mut expected: Vec<_> = selected
            .map(|o| (from.distance_m(o.point), &o.id))
            .collect();
        let total = expected.len() as u64;
        expected.retain(|&(distance_m, id)| ranking.is_on_page(distance_m, id));
        expected.sort_by(|a, b| ranking.compare(*a, *b));
        expected.truncate(ranking.limit.map_or(usize::MAX, |limit| limit as usize));

        let counting = Counting {
            selection,
            grid: None,
            group_by: None,
        };
        for effort in [
            Effort::Brief,
            Effort::Until(Instant::now() + Duration::from_secs(600)),
        ] {
            let found = select::search(&store, &ranking, now_ms, effort);
            let bins = select::count(&store, &counting, &Default::default(), now_ms, effort);
            match effort {
                Effort::Brief => brief_answers += usize::from(found.is_some()),
                Effort::Until(_) => assert!(found.is_some() && bins.is_some()),
            }
            if let Some((hits, _)) = found {
                assert!(
                    hits.iter()
                        .map(|hit| (hit.distance_m, &hit.id))
                        .eq(expected.clone())
                );
            }
            if let Some(bins) = bins.and_then(Bins::finish) {
                assert_eq!(bins.iter().map(|bin| bin.count).sum::<u64>(), total);
            }
        }
    }
    assert!((10..70).contains(&brief_answers), "{brief_answers}");
}

/// A cluster of one shard.
struct Solo(Shard, Sender);

impl Solo {
    fn new() -> Self {
        let homes = Homes { shards: 1, salt: 0 };
        Self(Shard::new(ShardId(0), homes), Sender::default())
    }

    fn write(&mut self, station: Station, write: Write, memory_full: bool) -> Verdict {
        let job = Job {
            index: 0,
            to: ShardId(0),
            task: Task::Write(write),
        };
        let command = Arc::new(Command::Write(Batch {
            attempt: self.1.begin(u64::MAX).attempt,
            epoch: 1,
            station,
            jobs: vec![job],
        }));
        match self.0.apply(
            &Entry::Command {
                command,
                memory_full,
            },
            1000,
        ) {
            Applied::Reply(Reply::Verdicts(verdicts)) => verdicts[0],
            _ => panic!("one shard settles a write in one entry"),
        }
    }
}

fn put(id: &str) -> Write {
    Write::put("fleet", id, Point::new(1.0, 2.0).unwrap())
}

#[test]
fn a_full_memory_refuses_new_objects_and_nothing_else() {
    for station in [Station::Owner, Station::Home] {
        let mut solo = Solo::new();
        solo.write(station, put("old"), false);
        let refused = Verdict::Refused(Refusal::MemoryFull);
        assert_eq!(solo.write(station, put("new"), true), refused);
        assert!(matches!(
            solo.write(station, put("old"), true),
            Verdict::Written(_)
        ));
        solo.write(Station::Home, Write::delete("fleet", "old"), true);
        let load = solo.0.load_report();
        assert_eq!((load.objects, load.home_entries), (0, 0));
    }
}

#[test]
fn a_full_table_of_request_ids_refuses_and_does_not_forget() {
    let mut solo = Solo::new();
    let with_id = |request_id: &str| Write {
        request_id: Some(request_id.into()),
        ..put("cab")
    };
    let first = solo.write(Station::Home, with_id("first"), false);
    let memo = *solo.0.memos().next().unwrap().1;
    for n in 1..limits::REQUEST_IDS_PER_SHARD_MAX {
        let key = Key::new(&n.to_be_bytes()[..], "");
        solo.0.memos.insert(key, Some(Id::default()), memo);
    }
    let refused = Verdict::Refused(Refusal::RequestIdsFull);
    assert_eq!(solo.write(Station::Home, with_id("second"), false), refused);
    assert_eq!(solo.write(Station::Home, with_id("first"), false), first);

    solo.0.apply(&Entry::Reap, 1000 + limits::MEMO_LIFE_MS);
    assert_eq!(solo.0.memos().count(), 0);
    assert!(matches!(
        solo.write(Station::Home, with_id("second"), false),
        Verdict::Written(_)
    ));
}

#[test]
fn a_clock_that_jumps_ahead_hides_objects_but_removes_none() {
    let mut solo = Solo::new();
    let mut write = put("cab");
    let Change::Put(brief) = &mut write.change else {
        unreachable!()
    };
    brief.expiry = Expiry::AfterMs(500);
    solo.write(Station::Owner, write, false);
    let count = Read::Count {
        epoch: 1,
        counting: Arc::new(Counting {
            selection: Selection {
                collection: "fleet".into(),
                area: Area::Everywhere,
                earth: Earth::Sphere,
                filter: None,
                written_since_ms: 0,
                except: None,
            },
            grid: None,
            group_by: None,
        }),
        since: None,
        peers: ShardSet::new(),
    };
    for (clock_ms, bins) in [(1499, 1), (1500, 0), (0, 1)] {
        let reply = solo.0.read(&count, clock_ms, Effort::Brief);
        assert!(matches!(reply, Some(Reply::Counted(counted)) if counted.bins.len() == bins));
    }
}
