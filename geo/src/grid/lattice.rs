//! A fast way to the H3 cell of a point.
//!
//! H3 projects each face of an icosahedron onto a plane, where the cells are a regular lattice of
//! hexagons. Finding the hexagon takes a few multiplications; naming it is what costs. So each thread
//! remembers the names that `h3o` gave to recent hexagons. A point too close to an edge for
//! rounding to be ruled out always goes to `h3o`, so the answer is always the one that it would give.

use std::{cell::RefCell, sync::LazyLock};

use h3o::{CellIndex, LatLng, Resolution};

use crate::{Cell, Point, sphere::Vector};

/// How far `h3o` may misplace a point or a corner: 64 cm. It takes arccosines of numbers next to 1,
/// which are good to about 2e-8.
pub(crate) const H3_ERROR_RAD: f64 = 1e-7;
/// The names that a thread remembers, in 24 bytes each.
const NAMES: usize = 1 << 14;

struct Face {
    centre: Vector,
    /// The unit normals, pointing inwards, of the face's sides.
    sides: [Vector; 3],
    /// Per resolution, two axes whose whole values are the centres of hexagons.
    axes: [[Vector; 2]; 16],
}

struct Icosahedron {
    faces: Vec<Face>,
    /// For each 4° square, the face at its middle.
    likely: Vec<[u8; 91]>,
}

static ICOSAHEDRON: LazyLock<Icosahedron> = LazyLock::new(Icosahedron::new);

impl Icosahedron {
    fn new() -> Icosahedron {
        let corners: Vec<Vector> = Resolution::Zero
            .pentagons()
            .map(|index| Cell::from_h3(index).centre().into())
            .collect();
        let mut faces = Vec::new();
        for (i, &a) in corners.iter().enumerate() {
            for (j, &b) in corners[..i].iter().enumerate() {
                let adjacent = |c: &&Vector| a.dot(b) > 0.0 && a.dot(**c) > 0.0 && b.dot(**c) > 0.0;
                faces.extend(
                    corners[..j]
                        .iter()
                        .filter(adjacent)
                        .map(|&c| Face::new([a, b, c])),
                );
            }
        }
        let mut icosahedron = Icosahedron {
            faces,
            likely: Vec::new(),
        };
        let middle = |row: usize, column: usize| {
            Point::wrapped(row as f64 * 4.0 - 88.0, column as f64 * 4.0 - 178.0)
        };
        icosahedron.likely = (0..46)
            .map(|row| {
                std::array::from_fn(|column| icosahedron.nearest(middle(row, column).into()))
            })
            .collect();
        icosahedron
    }

    fn nearest(&self, direction: Vector) -> u8 {
        let closeness = (0..)
            .zip(&self.faces)
            .map(|(at, face)| (at, face.centre.dot(direction)));
        closeness
            .fold(
                (0, 0.0),
                |best, next| if next.1 > best.1 { next } else { best },
            )
            .0
    }
}

impl Face {
    fn new(corners: [Vector; 3]) -> Face {
        let centre = (corners[0] + corners[1] + corners[2]).unit();
        let sides = [0, 1, 2].map(|at| {
            let normal = corners[at].cross(corners[(at + 1) % 3]).unit();
            normal * normal.dot(centre).signum()
        });
        // At resolution 0, the face's corners are two hexagons from its centre.
        let to_corner = corners[0] * corners[0].dot(centre).recip() - centre;
        let (x, y) = (to_corner.unit(), centre.cross(to_corner).unit());
        let axes = std::array::from_fn(|resolution| {
            let spacing = to_corner.length() / 2.0 / 7f64.sqrt().powi(resolution as i32);
            let tilt = if resolution % 2 == 1 {
                (3.0f64 / 28.0).sqrt().asin()
            } else {
                0.0
            };
            [-30f64, 90.0].map(|degrees| {
                let (sin, cos) = (tilt + degrees.to_radians()).sin_cos();
                (x * cos + y * sin) * (2.0 / 3f64.sqrt() / spacing)
            })
        });
        Face {
            centre,
            sides,
            axes,
        }
    }

    /// The sine of the angle to the nearest side, which is negative outside the face.
    #[inline]
    fn depth(&self, direction: Vector) -> f64 {
        let [a, b, c] = self.sides.map(|side| side.dot(direction));
        a.min(b).min(c)
    }
}

/// A point on its face's plane, ready to be located at any resolution.
pub(crate) struct Projected {
    point: Point,
    face_id: u8,
    face: &'static Face,
    on_plane: Vector,
    /// The cosine of the angle to the face's centre.
    cosine: f64,
    depth: f64,
}

/// Two coordinates, a face and a resolution.
type Hexagon = (i32, i32, u8, u8);

#[derive(Clone, Copy)]
struct Name {
    hexagon: Hexagon,
    cell: CellIndex,
}

thread_local! {
    static RECENT: RefCell<Box<[Option<Name>]>> = RefCell::new(vec![None; NAMES].into());
}

impl Projected {
    #[inline]
    pub fn new(point: Point) -> Projected {
        Projected::towards(point, point.into())
    }

    #[inline]
    pub fn towards(point: Point, direction: Vector) -> Projected {
        let icosahedron = &*ICOSAHEDRON;
        let (row, column) = (
            (point.lat + 90.0) as u32 / 4,
            (point.lon + 180.0) as u32 / 4,
        );
        let mut face_id = icosahedron.likely[row as usize][column as usize];
        let mut depth = icosahedron.faces[usize::from(face_id)].depth(direction);
        if depth < 0.0 {
            face_id = icosahedron.nearest(direction);
            depth = icosahedron.faces[usize::from(face_id)].depth(direction);
        }
        let face = &icosahedron.faces[usize::from(face_id)];
        let cosine = face.centre.dot(direction);
        Projected {
            point,
            face_id,
            face,
            on_plane: direction * cosine.recip(),
            cosine,
            depth,
        }
    }

    #[inline]
    pub fn cell(&self, resolution: u8) -> CellIndex {
        self.locate(resolution).0
    }

    /// The cell of every point within `angle` radians, if that is surely one cell.
    #[inline]
    pub fn cell_around(&self, resolution: u8, angle: f64) -> Option<CellIndex> {
        let (hexagon, clearance) = self.hexagon(resolution);
        (angle < clearance).then(|| self.name(hexagon))
    }

    /// The point's cell, and an angle in radians within which every point has that cell.
    #[inline]
    pub fn locate(&self, resolution: u8) -> (CellIndex, f64) {
        match self.hexagon(resolution) {
            (hexagon, clearance) if clearance > 0.0 => (self.name(hexagon), clearance),
            _ => (self.ask_h3o(resolution), 0.0),
        }
    }

    /// The point's hexagon, and the angle to its edge or the face's, less what `h3o` may be off by.
    #[inline]
    fn hexagon(&self, resolution: u8) -> (Hexagon, f64) {
        let [a, b] = self.face.axes[usize::from(resolution)].map(|axis| axis.dot(self.on_plane));
        let (i, j, inset) = hexagon(a, b);
        // The projection stretches lengths by up to 1 / cosine², and by less than 1.6 anywhere.
        let planar = inset * HALF_SPACING[usize::from(resolution)];
        let shrink = (self.cosine - planar).max(0.79).powi(2);
        let clearance = (planar * shrink).min(self.depth) - H3_ERROR_RAD;
        ((i, j, self.face_id, resolution), clearance)
    }

    #[inline]
    fn name(&self, hexagon: Hexagon) -> CellIndex {
        let (i, j, _, resolution) = hexagon;
        // Neighbouring hexagons take different places, so that one city does not evict itself.
        let layer = i32::from(self.face_id) * 16 + i32::from(resolution);
        let place = i
            .wrapping_add(j.wrapping_mul(139))
            .wrapping_add(layer * 6277) as usize
            % NAMES;
        RECENT.with_borrow_mut(|names| match names[place] {
            Some(name) if name.hexagon == hexagon => name.cell,
            _ => {
                names[place]
                    .insert(Name {
                        hexagon,
                        cell: self.ask_h3o(resolution),
                    })
                    .cell
            }
        })
    }

    #[cold]
    fn ask_h3o(&self, resolution: u8) -> CellIndex {
        let point = LatLng::new(self.point.lat, self.point.lon).expect("a point is finite");
        point.to_cell(resolution.try_into().expect("a grid's precision is valid"))
    }
}

/// Per resolution, the distance on the plane from a hexagon's centre to its edges, rounded down.
const HALF_SPACING: [f64; 16] = {
    let (mut halves, mut at) = ([0.190_983; 16], 1);
    while at < halves.len() {
        halves[at] = halves[at - 1] / 2.645_752;
        at += 1;
    }
    halves
};

/// The lattice point nearest to `(a, b)`, and how far inside its hexagon that is: 0 on an edge and 1
/// at the centre.
#[inline]
fn hexagon(a: f64, b: f64) -> (i32, i32, f64) {
    // Adding this leaves no bits for a fraction, which rounds without a call to the maths library.
    const ROUND: f64 = 1.5 * (1u64 << 52) as f64;
    let exact = [a, b, -a - b];
    let [i, j, k] = exact.map(|value| value + ROUND - ROUND);
    let [di, dj, dk] = [(a - i).abs(), (b - j).abs(), (exact[2] - k).abs()];
    // The three must sum to 0. The one that was rounded the farthest gives way.
    let excess = i + j + k;
    let (first, second) = ((di > dj) & (di > dk), (dj >= di) & (dj > dk));
    let (i, j) = (
        i - excess * f64::from(first),
        j - excess * f64::from(second),
    );
    let (a, b) = (a - i, b - j);
    let outwards = (2.0 * a + b)
        .abs()
        .max((a + 2.0 * b).abs())
        .max((a - b).abs());
    (i as i32, j as i32, 1.0 - outwards)
}
