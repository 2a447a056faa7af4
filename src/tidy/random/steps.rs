//! The patterns that random graphs are made of, each as some exporter spells it.

use super::generator::{Generator, Tensor, list};

/// Each step adds some nodes that read a tensor, and returns their result. It may decline a shape.
type Step = fn(&mut Generator, &Tensor) -> Option<Tensor>;

pub(super) const STEPS: &[Step] = &[
    Generator::arithmetic,
    Generator::reshape,
    Generator::reshape,
    Generator::transpose,
    Generator::unsqueeze,
    Generator::squeeze,
    Generator::expand,
    Generator::slice,
    Generator::pad,
    Generator::concat,
    Generator::swap_last_axes,
    Generator::fill,
    Generator::index_put,
    Generator::gather_in_order,
    Generator::product,
    Generator::branch,
    Generator::reshape_with_computed_zero,
    Generator::concat_with_empty_operand,
    Generator::slide_window,
    Generator::broadcast,
    Generator::cast_shape,
];

impl Generator {
    fn arithmetic(&mut self, x: &Tensor) -> Option<Tensor> {
        let calls = [
            "Identity(x)",
            "Cast(x, to=1)",
            "Dropout(x)",
            "Neg(x)",
            "Tanh(x)",
            "Mul(x, 1.0)",
            "Div(x, 1.0)",
            "Add(x, 0.0)",
            "Sub(x, 0.0)",
            "Sub(x, -0.0)",
            "Sub(0.0, x)",
            "Mul([1.0], x)",
            "Mul(x, [0.3])",
            "Pow(x, [2.0])",
        ];
        let call = self.random.choice(calls)?.replace('x', &x.name);
        let shape = if x.shape.is_empty() && call.contains('[') { vec![1] } else { x.shape.clone() };
        self.tensor(call, shape)
    }

    fn reshape(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, axis) = (x.shape.clone(), self.random.usize(..=x.shape.len()));
        match (self.random.u8(..5), shape.get(axis).copied()) {
            (0, Some(size)) if axis > 0 => drop(shape.splice(axis - 1..=axis, [x.shape[axis - 1] * size])),
            (1, Some(size)) if size % 2 == 0 => drop(shape.splice(axis..=axis, [2, size / 2])),
            (2, _) => self.random.shuffle(&mut shape),
            (3, _) => shape.insert(axis, 1),
            _ => {}
        }
        let mut entries: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        if !shape.is_empty() && !shape.contains(&0) && self.random.bool() {
            entries[self.random.usize(..shape.len())] = -1;
        }
        let means_zero = (0..shape.len()).any(|axis| shape[axis] == 0 && x.shape.get(axis) != Some(&0));
        let (entries, allowzero) = (self.sizes(entries), u8::from(means_zero || self.random.bool()));
        self.tensor(format!("Reshape({}, {entries}, allowzero={allowzero})", x.name), shape)
    }

    fn transpose(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut perm: Vec<usize> = (0..Some(x.shape.len()).filter(|rank| *rank > 0)?).collect();
        self.random.shuffle(&mut perm);
        self.tensor(format!("Transpose({}, perm={perm:?})", x.name), perm.iter().map(|&axis| x.shape[axis]).collect())
    }

    fn unsqueeze(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, axis) = (x.shape.clone(), self.random.usize(..=x.shape.len()));
        shape.insert(axis, 1);
        let axis = self.axis(axis, shape.len());
        self.tensor(format!("Unsqueeze({}, [{axis}])", x.name), shape)
    }

    fn squeeze(&mut self, x: &Tensor) -> Option<Tensor> {
        let position = self.random.choice((0..x.shape.len()).filter(|&axis| x.shape[axis] == 1).collect::<Vec<_>>())?;
        let (mut shape, axis) = (x.shape.clone(), self.axis(position, x.shape.len()));
        shape.remove(position);
        self.tensor(format!("Squeeze({}, [{axis}])", x.name), shape)
    }

    fn expand(&mut self, x: &Tensor) -> Option<Tensor> {
        let grow = |&size: &usize| if size == 1 { self.random.usize(1..4) } else { size };
        let shape: Vec<usize> = x.shape.iter().map(grow).collect();
        let keep = |(old, new): (&usize, &usize)| if old == new && self.random.bool() { -1 } else { *new as i64 };
        let entries: Vec<i64> = x.shape.iter().zip(&shape).map(keep).collect();
        let sizes = self.sizes(entries);
        let is_kept = self.node(format!("Equal({sizes}, -1)"));
        let sizes = self.node(format!("Where({is_kept}, 1, {sizes})"));
        self.tensor(format!("Expand({}, {sizes})", x.name), shape)
    }

    fn slice(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, axis) = (x.shape.clone(), self.random.choice(0..x.shape.len())?);
        let (size, start) = (shape[axis], usize::from(self.random.u8(..3) == 0));
        let end = self.random.choice([size, size + 1, size.saturating_sub(1)])?;
        shape[axis] = end.min(size).saturating_sub(start);
        let end = match self.random.bool() {
            true if end >= size => self.random.choice([i64::MAX, i32::MAX.into()])?,
            true => -1,
            false => end as i64,
        };
        let (ends, axis) = (if end > 99 { list([end]) } else { self.sizes([end]) }, self.axis(axis, shape.len()));
        self.tensor(format!("Slice({}, [{start}], {ends}, [{axis}], [1])", x.name), shape)
    }

    /// PyTorch lists the pads of the last axis first.
    fn pad(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, after) = (x.shape.clone(), self.random.usize(..3));
        *shape.last_mut()? += after;
        let (given, zeros) = (self.sizes([0, after as i64]), 2 * shape.len() - 2);
        let zeros = self.node(format!("ConstantOfShape([{zeros}], value=[0])"));
        let all = self.node(format!("Concat({given}, {zeros}, axis=0)"));
        let pairs = self.node(format!("Reshape({all}, [-1, 2])"));
        let reversed = self.node(format!("Slice({pairs}, [-1], [-9223372036854775807], [0], [-1])"));
        let sides = self.node(format!("Transpose({reversed}, perm=[1, 0])"));
        let pads = self.node(format!("Reshape({sides}, [-1])"));
        self.tensor(format!("Pad({}, {pads}, 0.0)", x.name), shape)
    }

    fn concat(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, other) = (self.random.choice(0..x.shape.len())?, self.node(format!("Neg({})", x.name)));
        let (mut parts, mut shape) = (x.name.clone(), x.shape.clone());
        for _ in 0..self.random.usize(..3) {
            let earlier = self.tensor(format!("Concat({parts}, axis={axis})"), shape.clone())?;
            self.tensors.push(earlier);
            (parts, shape[axis]) = (format!("{parts}, {other}"), shape[axis] + x.shape[axis]);
        }
        self.tensor(format!("Concat({parts}, axis={axis})"), shape)
    }

    fn swap_last_axes(&mut self, x: &Tensor) -> Option<Tensor> {
        let [leading @ .., rows @ (1..), columns @ (1..)] = &x.shape[..] else { return None };
        let flat = self.sizes([-1, *rows as i64, *columns as i64]);
        let flat = self.node(format!("Reshape({}, {flat})", x.name));
        let swapped = self.node(format!("Transpose({flat}, perm=[0, 2, 1])"));
        let mut shape = [leading, &[*columns, *rows]].concat();
        if self.random.u8(..4) == 0 {
            self.random.shuffle(&mut shape);
        }
        let sizes = self.shape(&shape);
        self.tensor(format!("Reshape({swapped}, {sizes}, allowzero=1)"), shape)
    }

    fn fill(&mut self, x: &Tensor) -> Option<Tensor> {
        let (sizes, value) = (self.shape(&x.shape), self.random.choice(["0.0", "1.0", "0.7"])?);
        let mut filled = self.node(format!("ConstantOfShape({sizes}, value=[{value}])"));
        for operator in ["Neg", "Exp"] {
            if self.random.bool() {
                filled = self.node(format!("{operator}({filled})"));
            }
        }
        let operator = self.random.choice(["Add", "Mul", "Div", "Max"])?;
        self.tensor(format!("{operator}({}, {filled})", x.name), x.shape.clone())
    }

    /// The indices of every place in a shape, with `last` for the coordinate on its last axis if that is given.
    fn grid(&mut self, shape: &[usize], last: Option<String>) -> String {
        let mut parts: Vec<String> = (0..shape.len()).map(|axis| self.range(shape[axis], axis, shape.len())).collect();
        if let Some(last) = last {
            parts[shape.len() - 1] = last;
        }
        let sizes = self.shape(shape);
        for part in &mut parts {
            let expanded = self.node(format!("Expand({part}, {sizes})"));
            *part = self.node(format!("Unsqueeze({expanded}, [-1])"));
        }
        self.node(format!("Concat({}, axis=-1)", parts.join(", ")))
    }

    fn index_put(&mut self, x: &Tensor) -> Option<Tensor> {
        let (size, leading) = x.shape.split_last()?;
        if self.random.u8(..4) == 0 {
            let (indices, updates) = (self.grid(&x.shape, None), self.node(format!("Neg({})", x.name)));
            return self.tensor(format!("ScatterND({}, {indices}, {updates})", x.name), x.shape.clone());
        }
        let place = self.random.choice(0..*size)?;
        let place = self.sizes([place as i64]);
        let indices = self.grid(&[leading, &[1]].concat(), Some(place));
        let updates = self.node(format!("ReduceSum({}, [-1])", x.name));
        self.tensor(format!("ScatterND({}, {indices}, {updates})", x.name), x.shape.clone())
    }

    fn gather_in_order(&mut self, x: &Tensor) -> Option<Tensor> {
        let [rows, columns] = x.shape[..] else { return None };
        let shape = vec![rows, columns - usize::from(columns > 1 && self.random.u8(..4) == 0)];
        if self.random.bool() {
            let indices = self.grid(&shape, None);
            return self.tensor(format!("GatherND({}, {indices})", x.name), shape);
        }
        let (row, column, width) = (self.range(rows, 0, 2), self.range(shape[1], 1, 2), self.size(columns));
        let (start, flat) =
            (self.node(format!("Mul({row}, {width})")), self.node(format!("Flatten({}, axis=2)", x.name)));
        let index = self.node(format!("Add({column}, {start})"));
        self.tensor(format!("Gather({flat}, {index})"), [shape, vec![1]].concat())
    }

    fn product(&mut self, x: &Tensor) -> Option<Tensor> {
        let [batch, length, heads, _] = x.shape[..] else {
            let (size, leading) = x.shape.split_last()?;
            let name = format!("w{}", self.statements.len());
            let product = self.node(format!("MatMul({}, {name}[{size}, {size}])", x.name));
            return self.tensor(format!("Add({product}, {})", x.name), [leading, &[*size]].concat());
        };
        let query = self.node(format!("Transpose({}, perm=[0, 2, 1, 3])", x.name));
        let key = self.node(format!("Transpose({}, perm=[0, 2, 3, 1])", x.name));
        self.tensor(format!("MatMul({query}, {key})"), vec![batch, heads, length, length])
    }

    /// The entry that is computed as 0 copies the input's dimension.
    fn reshape_with_computed_zero(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut entries: Vec<i64> = x.shape.iter().map(|&size| size as i64).collect();
        entries[self.random.choice(0..x.shape.len())?] = 0;
        if !x.shape.contains(&0) && self.random.bool() {
            entries.push(-1);
        }
        let shape = [&x.shape[..], &[1][..entries.len() - x.shape.len()]].concat();
        let entries = self.sizes(entries);
        self.tensor(format!("Reshape({}, {entries})", x.name), shape)
    }

    /// ONNX Runtime ignores the other dimensions of an empty operand, unless all operands are empty.
    fn concat_with_empty_operand(&mut self, x: &Tensor) -> Option<Tensor> {
        let axis = self.random.choice(0..x.shape.len())?;
        let mut empty_shape: Vec<usize> = x.shape.iter().map(|_| self.random.usize(..4)).collect();
        empty_shape[axis] = 0;
        let sizes = self.shape(&empty_shape);
        let empty = self.node(format!("ConstantOfShape({sizes})"));
        empty_shape[axis] = x.shape[axis];
        match self.random.bool() {
            true => self.tensor(format!("Concat({}, {empty}, axis={axis})", x.name), x.shape.clone()),
            false => {
                let shape = if x.shape.contains(&0) { empty_shape } else { x.shape.clone() };
                self.tensor(format!("Concat({empty}, {}, axis={axis})", x.name), shape)
            }
        }
    }

    /// The window may exceed the input by less than the stride, since ONNX Runtime rounds the output length towards 0.
    fn slide_window(&mut self, x: &Tensor) -> Option<Tensor> {
        let [batch, channels @ (1..), length @ (1..)] = x.shape[..] else { return None };
        let stride = self.random.usize(1..4);
        let kernel = self.random.usize(1..length + stride);
        let call = match self.random.u8(..3) {
            0 => format!("Conv({}, w{}[{channels}, {channels}, {kernel}]", x.name, self.statements.len()),
            1 => format!("AveragePool({}, kernel_shape=[{kernel}]", x.name),
            _ => format!("MaxPool({}, kernel_shape=[{kernel}]", x.name),
        };
        let shape = vec![batch, channels, length.saturating_sub(kernel) / stride + 1];
        self.tensor(format!("{call}, strides=[{stride}])"), shape)
    }

    fn broadcast(&mut self, x: &Tensor) -> Option<Tensor> {
        let fits = |other: &&Tensor| {
            let mut pairs = other.shape.iter().rev().zip(x.shape.iter().rev());
            other.shape.len() <= x.shape.len() && pairs.all(|(own, size)| own == size || *own == 1)
        };
        let other = self.random.choice(self.tensors.iter().filter(fits).collect::<Vec<_>>())?.name.clone();
        self.tensor(format!("Add({other}, {})", x.name), x.shape.clone())
    }

    fn cast_shape(&mut self, x: &Tensor) -> Option<Tensor> {
        let shape = self.node(format!("Shape({})", x.name));
        self.tensor(format!("Cast({shape}, to=1)"), vec![x.shape.len()])
    }

    fn branch(&mut self, x: &Tensor) -> Option<Tensor> {
        let (size, shape) = (self.random.usize(1..3), self.shape(&x.shape));
        let size = if self.random.bool() { self.size(size) } else { self.shape(&[size]) };
        let condition = self.node(format!("Equal({size}, 1)"));
        let then = format!("{{a = Neg({}); b = Reshape(a, {shape}, allowzero=1)}}", x.name);
        let call = format!("If({condition}, then_branch={then}, else_branch={{c = Mul({}, 1.0)}})", x.name);
        self.tensor(call, x.shape.clone())
    }
}
