//! The races that a handoff must survive, each forced by holding messages back.
//!
//! The object `cab` has its home and its coordinator on one shard, and moves from a second (old) to a third (new).

use std::sync::Arc;

use nearby_geo::{Earth, Point};
use nearby_proto::{
    map::{CellMap, ShardId},
    model::*,
    shard::{Command, Read, Request, Shards, Station},
};

use crate::world::{Flight, Slot, World, maps, never};

struct Scene {
    world: World,
    maps: [Arc<CellMap>; 3],
    home: ShardId,
    old: ShardId,
    new: ShardId,
}

impl Scene {
    /// The old shard is that of the cell which may be split.
    fn new() -> Self {
        let parts = |maps: &[Arc<CellMap>; 3]| {
            let homes = maps[0].homes();
            let home = homes.home(homes.fingerprint(&Key::new("fleet", "cab")));
            (home, maps[0].owner(Point::new(20.0, 20.0).unwrap()))
        };
        let coordinator = |maps: &[Arc<CellMap>; 3]| maps[0].homes().coordinator(&"fleet".into());
        let suits = |maps: &_| parts(maps).0 != parts(maps).1 && parts(maps).0 == coordinator(maps);
        let maps = (0..).map(maps).find(suits).unwrap();
        let (home, old) = parts(&maps);
        let mut scene = Self {
            world: World::new(&maps[0]),
            new: ShardId(3 - home.0 - old.0),
            maps,
            home,
            old,
        };
        scene.write(put(scene.spot(old, 0)));
        scene.world.run();
        scene
    }

    /// One of many points that a shard owns, outside the cell that may be split.
    fn spot(&self, shard: ShardId, number: usize) -> Point {
        let points =
            (0..360).flat_map(|lon| [-70.0, -20.0].map(|lat| (lat, f64::from(lon) - 179.5)));
        let points = points.map(|(lat, lon)| Point::new(lat, lon).unwrap());
        let mut owned = points.filter(|&point| self.maps[0].owner(point) == shard);
        owned.nth(number).unwrap()
    }

    /// A point that the split takes from the old shard to the new.
    fn split_spot(&self, number: usize) -> Point {
        let points = (1..440).map(|n| Point::new(f64::from(n) / 10.0, 20.0).unwrap());
        let mut moved = points.filter(|&point| self.maps[2].owner(point) == self.new);
        moved.nth(number).unwrap()
    }

    fn write(&mut self, write: Write) -> Slot<Result<Written, Error>> {
        self.send(write, None, 0)
    }

    fn send(
        &mut self,
        write: Write,
        attempt: Option<Attempt>,
        router: usize,
    ) -> Slot<Result<Written, Error>> {
        let router = self.world.routers[router].clone();
        (self.world)
            .spawn(async move { router.write(vec![write], attempt, never()).await.remove(0) })
    }

    fn outcome(&mut self, write: Write) -> Result<Outcome, ErrorKind> {
        let written = self.write(write);
        self.world.run();
        let result = written.take().unwrap();
        result.map(|w| w.outcome).map_err(|error| error.kind())
    }

    fn search(&mut self, limit: Option<u32>) -> Slot<Vec<(Id, Point)>> {
        let router = self.world.routers[0].clone();
        let search = Search {
            query: Query {
                from: Some(Origin::Point(self.spot(self.old, 0))),
                ..Query::all("fleet")
            },
            // Farthest first asks every shard in one round.
            order: Order::Farthest,
            limit,
            ..Search::default()
        };
        self.world.spawn(async move {
            let hits = router.search(search, never()).await.unwrap().hits;
            hits.into_iter().map(|hit| (hit.id, hit.point)).collect()
        })
    }

    fn count(&mut self) -> Slot<u64> {
        let router = self.world.routers[0].clone();
        let tally = Tally {
            query: Query::all("fleet"),
            ..Tally::default()
        };
        (self.world).spawn(async move { router.tally(tally, never()).await.unwrap().total() })
    }

    /// Through the router that made the object, and so remembers its owner.
    fn get(&mut self) -> Slot<Option<Point>> {
        self.get_through(0)
    }

    fn get_through(&mut self, router: usize) -> Slot<Option<Point>> {
        let router = self.world.routers[router].clone();
        self.world.spawn(async move {
            let found = router.get(vec![Key::new("fleet", "cab")], Consistency::Lease, never());
            found.await.remove(0).unwrap().map(|object| object.point)
        })
    }

    /// Where gets and searches agree that the object is, once everything has ended.
    fn last_position(&mut self) -> Option<Point> {
        self.world.settle();
        let (got, found) = (self.get(), self.search(None));
        self.world.run();
        let got = got.take().unwrap();
        let found = found
            .take()
            .unwrap()
            .into_iter()
            .filter(|hit| hit.0 == "cab".into());
        assert!(found.map(|hit| hit.1).eq(got));
        got
    }

    /// Starts the move, and stops with the object in transit.
    fn release(&mut self, write: Write) -> Slot<Result<Written, Error>> {
        let (written, new) = (self.write(write), self.new);
        (self.world).run_only(|to, request| !(to == new && is_mail(request)));
        assert!(written.borrow().is_none());
        written
    }

    /// Lets reads reach only `first` while the whole move happens.
    fn read_around_move(&mut self, first: ShardId) {
        let is_watch = |request: &Request| matches!(request, Request::Read(_, Read::Watch { .. }));
        (self.world).run_only(|to, request| to == first || is_watch(request));
        let moved = self.write(put(self.spot(self.new, 0)));
        self.world.run_only(|_, request| request.is_change());
        assert!(moved.take().unwrap().is_ok());
        self.world.run();
    }

    fn expire_at(&mut self, at_ms: u64) -> Result<(), Error> {
        let router = self.world.routers[0].clone();
        let expiry = async move {
            router
                .expire_collection("fleet".into(), Some(at_ms), never())
                .await
        };
        self.world.finish(expiry)
    }
}

fn put(point: Point) -> Write {
    Write::put("fleet", "cab", point)
}

fn is_mail(request: &Request) -> bool {
    matches!(request, Request::Change(command) if matches!(**command, Command::Deliver(_)))
}

#[test]
fn a_move_within_a_shard_involves_no_other() {
    let mut scene = Scene::new();
    let (moved, old) = (scene.write(put(scene.spot(scene.old, 1))), scene.old);
    scene.world.run_only(|to, _| to == old);
    assert_eq!(
        moved.take().unwrap().unwrap().previous,
        Some(scene.spot(old, 0))
    );
    assert!(scene.world.wire().flights.is_empty());
}

#[test]
fn a_search_that_misses_both_owners_still_finds_the_object() {
    let mut scene = Scene::new();
    let (found, counted) = (scene.search(None), scene.count());
    scene.read_around_move(scene.new);
    assert_eq!(
        found.take().unwrap(),
        [("cab".into(), scene.spot(scene.new, 0))]
    );
    assert_eq!(counted.take(), Some(1));
}

#[test]
fn a_search_that_meets_both_owners_lists_it_once_and_fills_its_limit() {
    let mut scene = Scene::new();
    scene.write(put(scene.spot(scene.old, 9)));
    scene.write(Write::put("fleet", "van", scene.spot(scene.old, 0)));
    scene.world.run();
    let (found, counted) = (scene.search(Some(2)), scene.count());
    scene.read_around_move(scene.old);
    let ids: Vec<Id> = found.take().unwrap().into_iter().map(|hit| hit.0).collect();
    assert_eq!(ids, ["cab".into(), "van".into()]);
    assert_eq!(counted.take(), Some(2));
}

#[test]
fn a_last_hit_that_moves_out_of_reach_between_rounds_is_still_found() {
    let mut scene = Scene::new();
    let (router, from) = (scene.world.routers[0].clone(), scene.spot(scene.old, 0));
    let by_distance = |a: &Point, b: &Point| {
        let [a, b] = [a, b].map(|&to| Earth::Sphere.distance_m(from, to));
        a.total_cmp(&b)
    };
    let mut spots = Vec::from_iter((0..200).map(|number| scene.spot(scene.old, number)));
    spots.sort_by(by_distance);
    let (far, farther) = (spots[150], spots[199]);
    scene.outcome(put(far)).unwrap();
    let search = Search {
        query: Query {
            from: Some(Origin::Point(from)),
            ..Query::all("fleet")
        },
        limit: Some(1),
        explain: true,
        ..Search::default()
    };
    let found = (scene.world).spawn(async move { router.search(search, never()).await.unwrap() });
    let first_round = scene.world.wire().flights.remove(0);
    scene.world.deliver(first_round);
    scene.write(put(farther));
    scene.world.run_only(|_, request| request.is_change());
    scene.world.run();
    let found = found.take().unwrap();
    assert_eq!(found.hits[0].point, farther);
    assert_eq!(found.explanation.unwrap().asked.last().unwrap().round, 3);
}

#[test]
fn a_get_follows_an_object_that_left_the_owner_which_the_home_named() {
    let mut scene = Scene::new();
    let got = scene.get_through(1);
    scene.read_around_move(scene.home);
    assert_eq!(got.take(), Some(Some(scene.spot(scene.new, 0))));
}

#[test]
fn a_get_asks_the_home_only_if_the_remembered_owner_has_lost_the_object() {
    let mut scene = Scene::new();
    let home = scene.home;
    for (owner, number) in [(scene.old, 1), (scene.new, 0)] {
        scene.send(put(scene.spot(owner, number)), None, 1);
        scene.world.run();
        for is_remembered in [owner == scene.old, true] {
            let got = scene.get();
            scene.world.run_only(|to, _| to != home);
            assert_eq!(got.borrow().is_some(), is_remembered);
            scene.world.run();
            assert_eq!(got.take(), Some(Some(scene.spot(owner, number))));
        }
    }
}

#[test]
fn the_old_position_is_gone_before_the_new_owner_accepts_a_move() {
    let mut scene = Scene::new();
    scene.release(put(scene.spot(scene.new, 0)));
    let home = scene.home;
    let home_is_deaf = |to, request: &Request| !(to == home && is_mail(request));
    scene.world.run_only(home_is_deaf);
    let moved = scene.write(put(scene.spot(scene.new, 1)));
    scene.world.run_only(home_is_deaf);
    assert!(moved.take().unwrap().is_ok());
    let found = scene.search(None);
    scene.world.run_only(home_is_deaf);
    assert_eq!(
        found.take().unwrap(),
        [("cab".into(), scene.spot(scene.new, 1))]
    );
}

#[test]
fn steps_from_a_deposed_leader_change_nothing_after_a_delete() {
    let mut scene = Scene::new();
    scene.release(put(scene.spot(scene.new, 0)));
    let late: Vec<Flight> = scene
        .world
        .wire()
        .flights
        .iter()
        .map(Flight::copy)
        .collect();
    assert!(late.iter().any(|flight| is_mail(&flight.request)));
    scene
        .world
        .ids()
        .for_each(|shard| scene.world.change_leader(shard));
    assert_eq!(
        scene.outcome(Write::delete("fleet", "cab")),
        Ok(Outcome::Deleted)
    );
    scene.world.wire().flights.extend(late);
    assert_eq!(scene.last_position(), None);
}

#[test]
fn an_intent_made_under_the_old_map_is_moved_on_by_the_split() {
    let mut scene = Scene::new();
    scene.outcome(put(scene.spot(scene.home, 0))).unwrap();
    let (old, spot) = (scene.old, scene.split_spot(0));
    let old_is_deaf = |to, request: &Request| !(to == old && is_mail(request));
    scene.write(put(spot));
    scene.world.run_only(old_is_deaf);
    let split = scene.world.split(&scene.maps[1], &scene.maps[2]);
    scene.world.wire().now_ms += 60_000;
    scene.world.run_only(old_is_deaf);
    assert!(split.borrow().is_none(), "the split did not wait");
    assert_eq!(scene.last_position(), Some(spot));
    assert_eq!(scene.world.views[0].map().epoch(), 3);
}

#[test]
fn an_object_that_expires_in_transit_leaves_nothing_behind() {
    let mut scene = Scene::new();
    let mut brief = Put::new(scene.spot(scene.new, 0));
    brief.expiry = Expiry::AfterMs(10);
    scene.release(Write::new(Key::new("fleet", "cab"), Change::Put(brief)));
    scene.world.wire().now_ms += 10;
    let found = scene.search(None);
    scene.world.run_only(|_, request| !request.is_change());
    assert_eq!(found.take().unwrap(), []);
    assert_eq!(scene.world.settle(), 0);
}

#[test]
fn a_drop_waits_for_an_object_in_transit() {
    let mut scene = Scene::new();
    scene.release(put(scene.spot(scene.new, 0)));
    let (router, old) = (scene.world.routers[0].clone(), scene.old);
    let dropping = async move { router.drop_collection("fleet".into(), None, never()).await };
    let dropped = scene.world.spawn(dropping);
    let is_from_old = |request: &Request| matches!(request, Request::Change(c) if matches!(&**c, Command::Deliver(m) if m.from == old));
    scene.world.run_only(|_, request| !is_from_old(request));
    assert!(dropped.borrow().is_none());
    assert_eq!(scene.last_position(), None);
    assert_eq!(dropped.take(), Some(Ok(true)));
}

#[test]
fn an_object_seen_gone_in_a_drop_is_not_seen_again() {
    let mut scene = Scene::new();
    let (router, old) = (scene.world.routers[0].clone(), scene.old);
    let dropping = async move { router.drop_collection("fleet".into(), None, never()).await };
    scene.world.spawn(dropping);
    // The old owner hears the freeze, and not the clear.
    let deliveries = std::cell::Cell::new(0);
    let old_hears_once =
        |to, request: &Request| to != old || !is_mail(request) || deliveries.replace(1) == 0;
    scene.world.run_only(old_hears_once);
    assert_eq!(scene.world.shards[old.index()].objects(0).count(), 1);
    for number in 1..3 {
        let got = scene.get();
        scene.world.run_only(old_hears_once);
        assert_eq!(got.take(), Some(None));
        scene.write(put(scene.spot(old, number)));
        scene.world.run_only(old_hears_once);
    }
}

#[test]
fn a_retry_does_not_undo_a_later_write_even_across_a_split() {
    for splits in [false, true] {
        let mut scene = Scene::new();
        let ticket = Sender::default().begin(scene.world.wire().now_ms + 5000);
        let (first, later) = (scene.split_spot(0), scene.split_spot(1));
        let sent = scene.send(put(first), Some(ticket.attempt), 0);
        scene.world.run();
        scene.outcome(put(later)).unwrap();
        if splits {
            scene.world.split(&scene.maps[1], &scene.maps[2]);
            scene.world.run();
        }
        let resent = scene.send(put(first), Some(ticket.attempt), 1);
        scene.world.run();
        assert_eq!(resent.take().unwrap(), sent.take().unwrap());
        assert_eq!(scene.last_position(), Some(later));
    }
}

#[test]
fn a_replayed_trace_needs_few_handoffs_and_answers_each_write() {
    let mut scene = Scene::new();
    let spots = [scene.spot(scene.new, 0), scene.spot(scene.old, 0)];
    let write = |n: usize| Write {
        request_id: Some((n % 200).to_string().into()),
        observed_at_ms: Some(n as u64 % 200),
        ..put(spots[n % 2])
    };
    let (router, trace) = (
        scene.world.routers[0].clone(),
        (0..201).map(write).collect(),
    );
    let results = scene
        .world
        .spawn(async move { router.write(trace, None, never()).await });
    let deliveries = std::cell::Cell::new(0);
    scene
        .world
        .run_only(|_, _| deliveries.replace(deliveries.get() + 1) < 10);
    let results = results.take().expect("it took too many steps");
    let previous = results.into_iter().map(|result| result.unwrap().previous);
    assert!(previous.eq((1..202).map(|n| Some(spots[n % 2]))));
    assert_eq!(scene.last_position(), Some(spots[1]));
}

#[test]
fn a_request_id_takes_effect_once_for_a_day() {
    let mut scene = Scene::new();
    let with_id = |point| Write {
        request_id: Some("r1".into()),
        ..put(point)
    };
    let (there, elsewhere) = (scene.spot(scene.new, 0), scene.spot(scene.new, 1));
    assert_eq!(scene.outcome(with_id(there)), Ok(Outcome::Updated));
    scene.outcome(Write::delete("fleet", "cab")).unwrap();
    scene.world.change_leader(scene.home);
    assert_eq!(scene.outcome(with_id(there)), Ok(Outcome::Updated));
    assert_eq!(scene.outcome(with_id(elsewhere)), Err(ErrorKind::Conflict));
    assert_eq!(scene.last_position(), None);
    scene.world.wire().now_ms += limits::MEMO_LIFE_MS;
    assert_eq!(scene.outcome(with_id(elsewhere)), Ok(Outcome::Created));
}

#[test]
fn a_collection_expires_whole_unless_it_has_been_empty_since() {
    let mut scene = Scene::new();
    let (spot, now_ms) = (scene.spot(scene.new, 0), scene.world.wire().now_ms);
    scene.expire_at(now_ms + 1000).unwrap();
    assert_eq!(scene.last_position(), None);
    assert_eq!(
        scene.expire_at(now_ms).unwrap_err().kind(),
        ErrorKind::NotFound
    );

    scene.outcome(put(spot)).unwrap();
    let now_ms = scene.world.wire().now_ms;
    scene.expire_at(now_ms + 1000).unwrap();
    scene.outcome(Write::delete("fleet", "cab")).unwrap();
    scene.outcome(put(spot)).unwrap();
    assert_eq!(scene.last_position(), Some(spot));
}

#[test]
fn a_load_goes_straight_home_and_may_still_move_known_objects() {
    let mut scene = Scene::new();
    let is_fast_path = |request: &Request| {
        let Request::Change(command) = request else {
            return false;
        };
        matches!(&**command, Command::Write(batch) if batch.station == Station::Owner)
    };
    let to = scene.spot(scene.new, 0);
    // The outcomes, and whether they needed the fast path.
    let mut load = |numbers: std::ops::Range<u32>, more: &[Write]| {
        let writes = numbers.map(|n| Write::put("fleet", n.to_string(), to));
        let mut writes = Vec::from_iter(writes);
        writes.splice(1..1, more.iter().cloned());
        let router = scene.world.routers[0].clone();
        let results = (scene.world).spawn(async move { router.write(writes, None, never()).await });
        scene.world.run_only(|_, request| !is_fast_path(request));
        let was_held = results.borrow().is_none();
        scene.world.run();
        let outcomes = results.take().unwrap().into_iter();
        (
            Vec::from_iter(outcomes.map(|w| w.unwrap().outcome)),
            was_held,
        )
    };
    assert_eq!(load(0..20, &[]), (vec![Outcome::Created; 20], true));
    let mut mixed = vec![Outcome::Created; 20];
    mixed.insert(1, Outcome::Updated);
    assert_eq!(load(20..40, &[put(to)]), (mixed, false));
    assert_eq!(load(0..20, &[]), (vec![Outcome::Updated; 20], true));
    assert_eq!(scene.last_position(), Some(to));
    assert_eq!(scene.world.settle(), 41);
}
