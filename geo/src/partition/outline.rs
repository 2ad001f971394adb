//! The exact shape of an H3 cell, for telling whether a circle touches it.
//!
//! A cell's edges are arcs of great circles. One that lies across two faces of the icosahedron has
//! extra corners there, and may be slightly concave.

use std::{cell::RefCell, rc::Rc};

use foldhash::HashMap;
use h3o::CellIndex;

use crate::grid::lattice::H3_ERROR_RAD;
use crate::{Cell, Point, bounds::Bounds, sphere::Vector};

/// The outlines that a thread remembers, in about 700 bytes each. At resolution 4 they cover a fifth
/// of all land.
const REMEMBERED_MAX: usize = 16_384;

#[derive(Default)]
struct Remembered {
    outlines: HashMap<CellIndex, Rc<Outline>>,
    neighbourhoods: HashMap<CellIndex, Rc<[Rc<Outline>]>>,
}

/// A circle of less than a hemisphere, widened by what H3 may be off by.
pub(super) struct Cap {
    centre: Vector,
    /// The radius in radians, which is at least its sine and its chord.
    angle: f64,
}

impl Cap {
    pub fn new(centre: Point, angle: f64) -> Cap {
        Cap {
            centre: centre.into(),
            angle: angle + H3_ERROR_RAD,
        }
    }
}

pub(super) struct Outline {
    pub cell: Cell,
    pub bounds: Bounds,
    centre: Vector,
    /// The chord to the farthest corner.
    reach: f64,
    /// How far the cell extends past the line of any of its edges. It is 0 unless concave.
    overhang: f64,
    edges: Vec<Arc>,
}

struct Arc {
    from: Vector,
    to: Vector,
    /// The unit normal that points into the cell.
    inwards: Vector,
}

impl Outline {
    pub fn new(cell: Cell) -> Outline {
        let centre = Vector::from(cell.centre());
        let corners: Vec<Vector> = cell.boundary().into_iter().map(Vector::from).collect();
        let edges: Vec<Arc> = (corners.iter().zip(corners.iter().cycle().skip(1)))
            .map(|(&from, &to)| Arc {
                from,
                to,
                inwards: from.cross(to - from).unit(),
            })
            .collect();
        let reach = corners
            .iter()
            .map(|corner| (*corner - centre).length())
            .fold(0.0, f64::max);
        let past = edges
            .iter()
            .flat_map(|edge| corners.iter().map(|corner| -edge.inwards.dot(*corner)));
        // An arc between two corners bulges past them, but by far less than this.
        let overhang = 2.0 * past.fold(0.0, f64::max);
        Outline {
            cell,
            bounds: cell.bounds(),
            centre,
            reach,
            overhang,
            edges,
        }
    }

    fn index(&self) -> CellIndex {
        self.cell.h3().expect("only H3 cells have outlines")
    }

    /// The outlines of a cell and its neighbours.
    pub fn neighbourhood(index: CellIndex) -> Rc<[Rc<Outline>]> {
        thread_local! {
            static REMEMBERED: RefCell<Remembered> = RefCell::default();
        }
        REMEMBERED.with_borrow_mut(|remembered| {
            if remembered.outlines.len() > REMEMBERED_MAX {
                *remembered = Remembered::default();
            }
            let Remembered {
                outlines,
                neighbourhoods,
            } = remembered;
            let outline = |index| {
                let new = || Rc::new(Outline::new(Cell::from_h3(index)));
                outlines.entry(index).or_insert_with(new).clone()
            };
            let around = || {
                index
                    .grid_disk::<Vec<_>>(1)
                    .into_iter()
                    .map(outline)
                    .collect()
            };
            neighbourhoods.entry(index).or_insert_with(around).clone()
        })
    }

    /// The cells of the next resolution that share points with this one: its children, and those of
    /// its neighbours that stick into it or meet it at a corner.
    pub fn finer(&self) -> Vec<Outline> {
        let index = self.index();
        let middle = index
            .resolution()
            .succ()
            .and_then(|next| index.center_child(next));
        let meets = |a: &Outline, b: &Outline| {
            a.edges.iter().any(|edge| {
                b.touches(&Cap {
                    centre: edge.from,
                    angle: 2.0 * H3_ERROR_RAD,
                })
            })
        };
        let candidates = middle
            .into_iter()
            .flat_map(|middle| middle.grid_disk::<Vec<_>>(2))
            .map(|index| Outline::new(Cell::from_h3(index)));
        candidates
            .filter(|other| meets(self, other) || meets(other, self))
            .collect()
    }

    #[inline]
    pub fn touches(&self, cap: &Cap) -> bool {
        let apart = cap.centre - self.centre;
        let apart_squared = apart.dot(apart);
        if apart_squared > (self.reach + cap.angle).powi(2) {
            return false;
        }
        let depth = self
            .edges
            .iter()
            .map(|edge| edge.inwards.dot(cap.centre))
            .fold(1.0, f64::min);
        let outside = -depth - self.overhang;
        outside <= 0.0 || outside <= cap.angle && self.edges.iter().any(|edge| edge.touches(cap))
    }
}

impl Arc {
    /// Leaves the `to` end to the next edge.
    #[inline]
    fn touches(&self, cap: &Cap) -> bool {
        let (start, end) = (cap.centre - self.from, cap.centre - self.to);
        let abreast = || {
            self.inwards.cross(self.from).dot(start) >= 0.0
                && self.inwards.cross(self.to).dot(end) <= 0.0
        };
        start.dot(start) <= cap.angle.powi(2)
            || self.inwards.dot(cap.centre).abs() <= cap.angle && abreast()
    }
}
