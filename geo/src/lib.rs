//! Points, distances, areas, grids and the in-memory index.
