//! Runs a GEO search, and writes or stores its hits.
//!
//! Hits are always in order, which is one of the answers that Redis allows when none is asked for.

use nearby_geo::Point;
use nearby_proto::json::Json;
use nearby_proto::model::{
    Consistency, Hit, Id, Key, Object, Origin, Query, Region, Search, Select,
};

use super::{
    deadline, geometry,
    reply::{Refusal, Replies, quoted},
    search_syntax::{Centre, GeoSearch, Shape, With},
};
use crate::Router;

#[derive(Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// `None` if the key that should hold the centre does not exist.
    centre: Option<Point>,
    unit_m: f64,
    with: With,
}

impl GeoSearch {
    pub async fn find(&self, router: &Router) -> Result<Found, Refusal> {
        let centre = match &self.centre {
            Centre::Point(point) => *point,
            Centre::Member(member) => match Box::pin(self.locate(router, member)).await? {
                Some(point) => point,
                None => return Ok(Found::default()),
            },
        };
        // The search reaches a hair beyond the shape. If that displaced a hit, it asks for more.
        let mut spare = 0;
        loop {
            let limit = self.options.count.map(|count| count.saturating_add(spare));
            // Boxed, since each future that held it inline would copy its kilobytes again.
            let search = Box::pin(router.search(self.search(centre, limit), deadline()));
            let mut hits = search.await?.hits;
            let cut_short = limit == Some(hits.len() as u32);
            hits.retain(|hit| self.holds(centre, hit));
            let wanted = self
                .options
                .count
                .map_or(usize::MAX, |count| count as usize);
            if cut_short && hits.len() < wanted {
                spare = spare.saturating_mul(4).max(16);
                continue;
            }
            hits.truncate(wanted);
            return Ok(Found {
                hits,
                centre: Some(centre),
                unit_m: self.unit_m,
                with: self.options.with,
            });
        }
    }

    /// Replaces the target key with the hits, and gives their number.
    pub async fn store(&self, router: &Router) -> Result<usize, Refusal> {
        let target = self.options.store.clone().ok_or(Refusal::SYNTAX)?;
        let Found { hits, centre, .. } = self.find(router).await?;
        let count = hits.len();
        let scored_from = centre.filter(|_| self.options.store_distances);
        let objects = hits.into_iter().map(|hit| Object {
            attributes: hit.attributes,
            score: scored_from.map(|from| geometry::distance_m(from, hit.point) / self.unit_m),
            ..Object::new(hit.id, hit.point, hit.written_at_ms)
        });
        router
            .replace_collection(target, objects.collect(), deadline())
            .await?;
        Ok(count)
    }

    async fn locate(&self, router: &Router, member: &Id) -> Result<Option<Point>, Refusal> {
        let keys = vec![Key::new(&self.key, member)];
        let found = router.get(keys, Consistency::Lease, deadline()).await.pop();
        if let Some(object) = found.transpose()?.flatten() {
            return Ok(Some(object.point));
        }
        match router
            .collection(self.key.clone(), deadline())
            .await?
            .objects
        {
            0 => Ok(None),
            _ => Err(Refusal::err(format_args!(
                "member {} does not exist",
                quoted(member)
            ))),
        }
    }

    #[inline]
    fn search(&self, centre: Point, limit: Option<u32>) -> Search {
        let options = &self.options;
        let region = match self.shape {
            Shape::Circle { radius_m } => Region::Radius {
                radius_m: geometry::reach_m(radius_m),
            },
            Shape::Box { width_m, height_m } => Region::Box {
                width_m: 2.0 * geometry::reach_m(width_m / 2.0),
                height_m: 2.0 * geometry::reach_m(height_m / 2.0),
            },
            Shape::Polygon(ref area) => Region::Area(area.clone()),
        };
        Search {
            query: Query {
                from: Some(Origin::Point(centre)),
                region,
                filter: options.filter.clone(),
                max_age_ms: options.max_age_ms,
                ..Query::all(&self.key)
            },
            limit,
            order: options.order,
            select: match options.with.attributes || options.store.is_some() {
                true => Select::All,
                false => Select::None,
            },
            ..Search::default()
        }
    }

    #[inline]
    fn holds(&self, centre: Point, hit: &Hit) -> bool {
        match self.shape {
            Shape::Circle { radius_m } => {
                geometry::in_circle(centre, radius_m, hit.point, hit.distance_m)
            }
            Shape::Box { width_m, height_m } => {
                geometry::in_box(centre, width_m, height_m, hit.point)
            }
            Shape::Polygon(_) => true,
        }
    }
}

impl Found {
    pub fn reply(&self, replies: &mut Replies) {
        replies.array(self.hits.len());
        let Some(centre) = self.centre else { return };
        let (with, extras) = (self.with, self.with.count());
        for hit in &self.hits {
            if extras > 0 {
                replies.array(1 + extras);
            }
            replies.bulk(hit.id.as_bytes());
            if with.distance {
                let (point, our_m) = (hit.point, hit.distance_m);
                replies.distance(geometry::printable_distance(
                    centre,
                    point,
                    our_m,
                    self.unit_m,
                ));
            }
            if with.hash {
                replies.integer(geometry::hash(hit.point) as i64);
            }
            if with.position {
                replies.position(hit.point);
            }
            if with.attributes {
                replies.bulk(serde_json::to_vec(&Json(&hit.attributes)).expect("names are text"));
            }
        }
    }
}
