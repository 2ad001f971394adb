//! The quick search for what is close by: guess the radius, and take everything inside it.
//!
//! The density of the origin's own leaf suggests a disc that holds a little more than the limit. Its
//! leaves are listed before any is read, so their cache misses overlap and few branches depend on
//! them. If too little ranks, the next round sweeps a ring around that disc.

use std::{cmp::Ordering, f64::consts::PI};

use super::disc::{Disc, SQUARE_DEGREES};
use super::kernels::{self, BATCH_BLOCKS, Batch, prefetch};
use super::quad::{DEPTH_MAX, Key, Quad};
use super::ranking::Ranking;
use super::tree::{Link, Node, Tree};

const ROUNDS_MAX: usize = 5;
/// How much more ground a round may cover than the one before.
const GROWTH_MAX: f64 = 16.0;
/// A guess is abandoned when it meets this many leaves more than it can account for.
const SPARE_LEAVES: f64 = 12.0;

/// The nodes and blocks that a disc reaches.
#[derive(Default)]
pub(super) struct Reached {
    branches: Vec<(Link, Quad)>,
    leaves: Vec<Link>,
    blocks: Vec<u32>,
}

/// The links from the root down to the origin.
struct Path {
    key: Key,
    links: [Link; DEPTH_MAX as usize + 1],
    depth: u8,
}

impl Tree {
    /// Whether the search is done. If not, the ranking's range has shrunk to what was not swept.
    #[inline]
    pub fn sweep(
        &self,
        ranking: &mut Ranking<impl FnMut(u32, f64) -> bool, impl Fn(u32, u32) -> Ordering>,
        batch: &mut Batch,
        reached: &mut Reached,
    ) -> bool {
        if !ranking.concentric || ranking.query.farthest {
            return false;
        }
        let path = self.path(Key::new(ranking.origin.point));
        let neighbours = path.links[usize::from(path.depth)].rough_len();
        // The haversine of a disc as large as the ground that each of them has.
        let (_, _, size) = path.key.quad(path.depth).extent();
        let each =
            size * size * ranking.origin.cos_lat / (PI * SQUARE_DEGREES * (neighbours + 1) as f64);

        let (start, limit) = (ranking.haversine_min.max(0.0), ranking.query.limit as f64);
        let wanted = 1.2 * limit + 2.0 * limit.sqrt();
        // A late page reads every leaf on its ring however thin that is, so it had better not miss.
        let ring = (start / each).sqrt();
        let mut expected = wanted + ring;
        for _ in 0..ROUNDS_MAX {
            let end = (start + expected * each).min(ranking.haversine_max);
            let leaves_max = (expected / 8.0 + 2.0 * ring + SPARE_LEAVES) as usize;
            let Some(disc) = Disc::new(&ranking.origin, ranking.haversine_min, end)
                .filter(|disc| self.reach(disc, &path, leaves_max, reached))
            else {
                return false;
            };
            for ids in reached.blocks.chunks(BATCH_BLOCKS) {
                kernels::sift_disc(&disc, &self.blocks, ids, batch);
                ranking.offer(batch, end, true);
                if ranking.len() / 4 > ranking.query.limit {
                    ranking.trim();
                }
            }
            ranking.trim();
            if end >= ranking.haversine_max {
                return true;
            }
            ranking.haversine_min = end.next_up();
            expected *= (wanted / (ranking.len() + 1) as f64).clamp(1.5, GROWTH_MAX);
        }
        false
    }

    #[inline]
    fn path(&self, key: Key) -> Path {
        let (mut links, mut link, mut depth) = ([self.root; _], self.root, 0);
        while let Node::Branch(id) = link.node() {
            link = self.branches.items[id][key.quadrant(depth)];
            depth += 1;
            links[usize::from(depth)] = link;
        }
        Path { key, links, depth }
    }

    /// Lists the blocks of the leaves that the disc reaches, unless those are too many.
    fn reach(&self, disc: &Disc, path: &Path, leaves_max: usize, reached: &mut Reached) -> bool {
        let Reached {
            branches,
            leaves,
            blocks,
        } = reached;
        let [low, high] = disc.corners().map(Key::new);
        let depth = low.shared_depth(high).min(path.depth);
        let top = path.links[usize::from(depth)];
        branches.clear();
        leaves.clear();
        blocks.clear();
        branches.push((top, path.key.quad(depth)));
        push_if(leaves, top, top.is_leaf());

        let mut next = 0;
        while let Some(&(link, quad)) = branches.get(next)
            && let Node::Branch(id) = link.node()
        {
            let children = self.branches.items[id]
                .into_iter()
                .zip(disc.may_touch_children(quad));
            for (quadrant, (link, touched)) in children.enumerate() {
                push_if(
                    branches,
                    (link, quad.child(quadrant)),
                    touched & link.is_branch(),
                );
                push_if(leaves, link, touched & link.is_leaf());
            }
            if leaves.len() > leaves_max {
                return false;
            }
            next += 1;
        }
        let leaves = leaves.iter().filter_map(|link| match link.node() {
            Node::Leaf(id) => Some(&self.leaves.items[id]),
            _ => None,
        });
        leaves.clone().for_each(prefetch);
        leaves.for_each(|leaf| blocks.extend_from_slice(&leaf.blocks));
        true
    }
}

/// Pushes without a branch on `keep`, which no predictor could guess.
#[inline(always)]
fn push_if<T>(items: &mut Vec<T>, item: T, keep: bool) {
    let len = items.len();
    items.push(item);
    items.truncate(len + usize::from(keep));
}
