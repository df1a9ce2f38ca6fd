//! Scans: read from a file, or made up.

use std::path::Path;

/// x, y and z in metres, and the intensity.
pub type Point = [f32; 4];

pub fn read(path: &Path) -> Result<Vec<Point>, String> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let (points, rest) = bytes.as_chunks::<{ size_of::<Point>() }>();
    if !rest.is_empty() {
        return Err(format!(
            "{name} is truncated, or is no scan: a point takes 16 bytes, and {} are left after {} points",
            rest.len(),
            points.len()
        ));
    }
    let point =
        |bytes: &[u8; 16]| [0, 1, 2, 3].map(|at| f32::from_le_bytes(bytes.as_chunks().0[at]));
    Ok(points.iter().map(point).collect())
}

/// Rings on the ground, and the sides of a few cars that stand on it.
pub fn street() -> Vec<Point> {
    const GROUND: f32 = -1.7;
    let mut points = Vec::new();
    for ring in 0..24 {
        let radius = 3.0 * 1.09_f32.powi(ring);
        for step in 0..1500 {
            let (sin, cos) = (step as f32 / 1500.0 * std::f32::consts::TAU).sin_cos();
            points.push([radius * cos, radius * sin, GROUND, 0.2]);
        }
    }
    for car in 0..14 {
        let turn = car as f32 * 2.4;
        let distance = 6.0 + 1.1 * car as f32;
        let ([x, y], (sin, cos)) =
            ([distance * turn.cos(), distance * turn.sin()], (turn * 0.7).sin_cos());
        for step in 0..1200 {
            // Round the outline, at twelve heights.
            let (across, along) = ((step / 12) as f32 / 100.0 * std::f32::consts::TAU).sin_cos();
            let corner = along.abs().max(across.abs());
            let (u, v) = (2.1 * along / corner, 0.9 * across / corner);
            let z = GROUND + 0.3 + 0.1 * (step % 12) as f32;
            points.push([x + u * cos - v * sin, y + u * sin + v * cos, z, 0.8]);
        }
    }
    points
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_whole_points() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("scan.bin");
        let bytes = [1.0_f32, 2.0, 3.0, 0.5].map(f32::to_le_bytes).concat();
        std::fs::write(&path, &bytes).unwrap();
        assert_eq!(super::read(&path).unwrap(), [[1.0, 2.0, 3.0, 0.5]]);

        std::fs::write(&path, [&bytes[..], &bytes[..7]].concat()).unwrap();
        let error = super::read(&path).unwrap_err();
        assert!(error.contains("scan.bin is truncated") && error.contains("7 are left"), "{error}");
    }
}
