//! The matrices that turn a short correlation into fewer products.
//!
//! For a tile `d` of the input and a kernel `w`, the outputs are `output · ((input · d) ∘ (kernel · w))`.

use std::f64::consts::TAU;

/// Toom-Cook's points beside infinity. More would cost accuracy, so larger tiles go by the Fourier transform.
const POINTS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];

/// The three rows that belong to one product.
pub(super) struct Product {
    pub input: Vec<f64>,
    pub kernel: Vec<f64>,
    pub output: Vec<f64>,
}

/// A tile of `points` inputs gives `points - taps + 1` outputs. `points` is even, and at least 8.
pub(super) fn products(points: usize, taps: usize) -> Vec<Product> {
    if points == POINTS.len() + 1 { toom_cook(taps) } else { fourier(points, taps) }
}

fn toom_cook(taps: usize) -> Vec<Product> {
    let (points, outputs) = (POINTS.len() + 1, POINTS.len() + 2 - taps);
    // The coefficients of the polynomial with these roots, from the constant up.
    let with_roots = |roots: &[f64]| {
        let mut coefficients = vec![0.0; points];
        coefficients[0] = 1.0;
        for root in roots {
            for power in (0..points).rev() {
                coefficients[power] =
                    power.checked_sub(1).map_or(0.0, |lower| coefficients[lower]) - root * coefficients[power];
            }
        }
        coefficients
    };
    let mut products = Vec::new();
    for point in POINTS {
        let others: Vec<f64> = POINTS.into_iter().filter(|other| *other != point).collect();
        let divisor: f64 = others.iter().map(|other| point - other).product();
        let powers = |count: usize| (0..count).map(|power| point.powi(power as i32));
        let kernel = powers(taps).map(|power| power / divisor).collect();
        products.push(Product { input: with_roots(&others), kernel, output: powers(outputs).collect() });
    }
    let last = |count: usize| (0..count).map(|place| f64::from(place + 1 == count)).collect();
    products.push(Product { input: with_roots(&POINTS), kernel: last(taps), output: last(outputs) });
    products
}

/// Real numbers need only half the frequencies, and each complex product takes three real ones.
fn fourier(points: usize, taps: usize) -> Vec<Product> {
    let (outputs, mut products) = (points + 1 - taps, Vec::new());
    for frequency in 0..=points / 2 {
        let wave = |count: usize, of_cosine: f64, of_sine: f64| -> Vec<f64> {
            let angle = |place: usize| TAU * (frequency * place % points) as f64 / points as f64;
            (0..count).map(|place| of_cosine * angle(place).cos() + of_sine * angle(place).sin()).collect()
        };
        if frequency == 0 || frequency == points / 2 {
            let output = wave(outputs, 1.0 / points as f64, 0.0);
            products.push(Product { input: wave(points, 1.0, 0.0), kernel: wave(taps, 1.0, 0.0), output });
            continue;
        }
        let share = 2.0 / points as f64;
        products.extend([
            Product {
                input: wave(points, 1.0, -1.0),
                kernel: wave(taps, 1.0, 0.0),
                output: wave(outputs, share, -share),
            },
            Product {
                input: wave(points, 1.0, 0.0),
                kernel: wave(taps, -1.0, 1.0),
                output: wave(outputs, 0.0, -share),
            },
            Product {
                input: wave(points, 0.0, -1.0),
                kernel: wave(taps, 1.0, 1.0),
                output: wave(outputs, -share, 0.0),
            },
        ]);
    }
    products
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_output_takes_each_tap_from_its_own_input_and_no_other() {
        for (points, taps) in [(8, 2), (8, 3), (8, 5), (16, 7), (24, 4), (32, 11)] {
            let products = super::products(points, taps);
            for (output, tap, input) in
                (0..=points - taps).flat_map(|o| (0..taps).flat_map(move |t| (0..points).map(move |i| (o, t, i))))
            {
                let factor: f64 =
                    products.iter().map(|own| own.output[output] * own.kernel[tap] * own.input[input]).sum();
                assert!((factor - f64::from(input == output + tap)).abs() < 1e-12, "{points} {taps}");
            }
        }
    }
}
