"""The calls by which every exported name is compared with JAX.

Each entry is `names: call | call | ...`. A call is the text between the parentheses or, after `=`,
an expression in which `f` is the function and `xp` the module that stands for jax.numpy.

    first dtype     s ()   x (6,)   u (3,)   m (3, 4)   t (2, 3, 4)   q (3, 3), positive definite
    second dtype           y (6,)   v (3,)   n (3, 4)                 r (3, 3)
    fixed dtype     i (4,) and j (3, 2), indices with repeats   k (4,), indices with strays
                    b (6,) and c (3, 4), masks   d (6,), with ties   z (3, 4), NaN, inf
                    w (6,), rising positive floats   p (), an integer
"""

import numpy as np

NUMPY = """
abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh cbrt ceil
    conj conjugate cos cosh deg2rad degrees exp exp2 expm1 fabs floor log log10 log1p log2 positive
    rad2deg radians reciprocal rint sign signbit sin sinh spacing sqrt square tan tanh trunc i0 sinc
    frexp modf real imag iscomplex isreal logical_not: x
abs sin square negative: s | 2 | 0.5
isfinite isinf isnan isneginf isposinf: z | x
bitwise_count bitwise_invert bitwise_not invert: i | = f(abs(x).astype('uint8'))
add subtract multiply divide true_divide maximum minimum fmax fmin equal not_equal greater
    greater_equal less less_equal logical_and logical_or logical_xor arctan2 atan2 copysign
    heaviside hypot logaddexp logaddexp2 nextafter: x, y
add divide less maximum: x, 2 | 0.5, x | s, s | 1, 2.0 | x, np.float64(2) | True, x
floor_divide fmod mod remainder divmod: x, w | i, 2 | x, 3
pow power float_power: w, y | x, 2 | 2.0, x | i, i
bitwise_and bitwise_or bitwise_xor: i, k | b, b | b, 1
bitwise_left_shift bitwise_right_shift left_shift right_shift gcd lcm: k, i | i, 2
ldexp: x, p
add multiply maximum logical_or: = f.reduce(m) | = f.accumulate(x) | = f.outer(u, v)
add: = f.reduce(m, axis=None) | = f.at(x, i, 1, inplace=False) | = f.reduceat(w, xp.array([0, 2]))
frompyfunc: = f(lambda a, b: a + 2 * b, 2, 1)(x, y) | = f(xp.minimum, 2, 1).accumulate(w[::-1])

all any amax amin max min sum prod mean std var ptp count_nonzero median average argmax argmin:
    m | m, 1, keepdims=True
all any max sum mean: t, axis=(0, 2) | t, [0, 1] | s
sum prod: m, where=c, initial=2 | m, 0, float | m, promote_integers=False
max min: m, initial=0, where=c
mean var: m, axis=1, where=c | m, dtype='float32'
std var: m, 0, ddof=1 | m, correction=1
average: m, 0, w[:3], True
nanmax nanmin nansum nanprod nanmean nanstd nanvar nanmedian nanargmax nanargmin nancumsum
    nancumprod: m | z[:2], axis=1
nanargmax nanargmin: z, 0
quantile nanquantile: m, 0.3 | m, w[:2] / 4, 1, method='lower', keepdims=True
percentile nanpercentile: m, 30.0, axis=0
cumsum cumprod: m | m, 1, float
cumulative_sum cumulative_prod: x | m, axis=1, include_initial=True
trace: m | t, 1, 1, 2
allclose isclose: x, y | x, x, atol=0.1
array_equal array_equiv: x, y | x, x | i, [1, 3, 1, 0]
diff: m | x, 2, prepend=s
ediff1d: m | x, to_end=s
gradient: m | x, 0.5
trapezoid: m | x, w
unwrap: w * 4 | x, period=2.0
cov corrcoef: m | x, y
convolve correlate: x, v | x, v, 'same'
interp: x, w, y | x, w, w, left=0.0, right='extrapolate' | x, w, w, period=2.0
histogram: x, 3 | x, w, weights=y | d, 2, (0, 2), density=True
histogram_bin_edges: x, 3
histogram2d: x, y, 2
histogramdd: m.T, 2
bincount: i | k, w[:4], length=3 | i, i, minlength=6
digitize: x, w | d, w, True
searchsorted: w, x | w, 1.0, 'right', method='sort'

angle: x | x, True
around round: x | x, 1
clip: x, 0, 1 | x, -0.5, 0.5 | x, y, 2 | x, max=y | x | s, s, s
nan_to_num: x | z, nan=1.0, posinf=2.0
where: b, x, y | b, x, 0.0 | b, 1, 0 | b, 1.0, y | x, x, s | True, x, y | c
    | c, size=9, fill_value=-1
select: [b, ~b], [x, y] | [b], [x], 3
choose: i % 2, [x[:4], y[:4]], mode='clip' | k, [x[:4], 2], mode='wrap'
piecewise: x, [b, d > 1], [xp.negative, 2] | x, [b], [1, lambda e: e * e]
apply_along_axis: xp.sum, 1, t | lambda e: xp.outer(e, e), 1, t
apply_over_axes: xp.sum, t, [0, 2]
vectorize: = f(lambda a, b: a * b)(m, s) | = f(xp.dot, signature='(n),(n)->()')(q, v)
    | = f(lambda a, by: (a, a * by), excluded={'by'})(x, by=2)

dot inner vdot vecdot outer kron cross matmul: u, v
dot matmul: q, n | q, r, precision='highest' | q, r, preferred_element_type='float32'
dot: s, v
cross: m, n, axis=0
matvec: q, v
vecmat: u, n
tensordot: t, n | q, n, 1
einsum: 'ij,jk', q, n | 'ij->', m | q, [0, 1], v, [1], [0] | 'i,ij,j', u, r, v, optimize=True
einsum_path: = f('ij,jk,kl', q, r, n)[0]
polyadd polysub polymul polyval: u, y
polydiv: x, w[:2]
polyder polyint poly: u
polyint: u, 1, 2
polyfit: xp.add(w, 0 * x), x, 1
roots: = xp.sort(f(xp.array([1.0, -3.0, 2.0])).real) | xp.array([0.0, 2.0, -4.0]), strip_zeros=False
vander: u | u, 2, True

sort argsort: m | d | d, descending=True | z, 0, descending=True | m, None, stable=False
partition argpartition: x, 2 | d, -2 | m, 1, 0
sort_complex: x
lexsort: (x, d)
nonzero flatnonzero argwhere: c | m, size=14 | c, size=9, fill_value=-1
unique: d | x, size=4 | d, True, True, True, size=6, fill_value=9 | j, axis=0, size=4
unique_all unique_counts unique_inverse unique_values: d, size=5
intersect1d setdiff1d setxor1d union1d: i, k, size=7 | d, x, size=3, fill_value=7
intersect1d: i, k, return_indices=True
isin: x, y | i, k, invert=True
compress: b, x, size=5, fill_value=1 | b[:3], m, 0
extract: c, m, size=9
trim_zeros: d
take: x, i | x, k | m, k, 1, mode='clip' | m, k, 0, mode='wrap' | m, k, axis=1, fill_value=1 | x, 2
take_along_axis: m, j, 1 | x, k, 0 | x, k, None, 'clip'
put: x, k, v, inplace=False | x, i[:2], s, 'wrap', inplace=False
put_along_axis: m, j[:, :1], s, 1, False
place: x, b, u, inplace=False
fill_diagonal: m, s, inplace=False | q, u, inplace=False
insert: x, 2, s | m, 1, u, 1
delete: x, 2 | m, slice(1, 3), 1
append: x, y | m, n, 0
unravel_index: k, (2, 3) | 3, (2, 3)
ravel_multi_index: (i, k), (4, 4), 'clip' | (i, k), (4, 5), 'ignore', 'F'
ix_: i, k

concatenate concat stack: [x, y] | (m, n), axis=1
concatenate stack: m | [x, y], dtype='int32'
concatenate: [m, n], None
stack: [s, 1.0]
hstack vstack dstack column_stack: [x, y] | (m, n)
block: [[q, n], [r, m]]
split array_split: x, 2 | m, [1, 3], 1
hsplit vsplit dsplit: t, [1]
unstack: m, axis=1
atleast_1d atleast_2d atleast_3d: s | x, 1.0
broadcast_arrays meshgrid: u, v
meshgrid: x, v, indexing='ij', sparse=True
broadcast_to: u, (2, 3) | 1.0, 3
reshape: m, (2, -1) | m, shape=12, order='F'
resize: x, (2, 4)
copy ravel transpose matrix_transpose squeeze flip fliplr flipud rot90 diag diagflat diagonal tril
    triu: m
diag diagflat diagonal tril triu rot90 flip expand_dims rollaxis: m, 1
transpose permute_dims: t, (1, 0, 2)
moveaxis swapaxes: t, 0, 2
roll: x, 2 | m, p, 1
repeat: x, 2 | m, i, 1, total_repeat_length=9 | u, 2, total_repeat_length=4
tile: u, (2, 2)
pad: m, 1 | x, (1, 2), 'reflect' | x, 1, constant_values=1 | x, 1, 'empty'
    | x, 1, lambda row, *_: row.at[0].set(row[1])
packbits: b
unpackbits: i.astype('uint8')

array asarray: x | [x, y] | [[1, 2.5], [s, True]] | [1, 2] | [] | 2.0 | x, 'int32' | [0.5, s]
array: [1.0], ndmin=2
astype: x, float | x, 'int16' | x, bool
zeros ones: 3 | (2, 1), int
zeros_like ones_like: m | 1.0 | m, bool, (2,)
empty: = f((2, 1)) * 0
empty_like: = f(m) * 0
full: 2, 1.5 | (2, 3), u | 2, 7 | (), True | 2, 1.5, 'int32'
full_like: m, 2.5 | x, s, float
arange: 4 | 1.0, 2.0, 0.25 | 5, 0, -2 | 3, dtype=float | np.float32(2)
linspace: 0, 1, 5 | u, v, 3, False, True | 0, 6, 3, dtype=int
logspace geomspace: 1.0, 2.0, 3
eye: 2 | 2, 3, 1, int
tri: 2, dtype=float | 2, 3, 1, int
identity bartlett blackman hamming hanning diag_indices tril_indices triu_indices: 4
kaiser: 4, 2.0
diag_indices_from tril_indices_from triu_indices_from: q
mask_indices: 3, xp.triu, size=7
indices: (2, 3) | (2, 3), float, True
fromfunction: lambda a, b: a * s + b, (2, 3)
frombuffer: bytes(range(8)), 'int32'
fromstring: '1 2', sep=' '
from_dlpack: np.arange(3, dtype='float32')
r_: = f[x, 1, y] | = f[0:4]
c_: = f[x, y]
mgrid ogrid: = f[0:2, 1:4] | = f[0:1:3j]
s_ index_exp: = m[f[1:, 0]]

shape ndim size isscalar iscomplexobj isrealobj iterable: m | s | 1.0
broadcast_shapes: (2, 1), (3,)
result_type: x, y | x, 1.0 | x.dtype, int | 2
promote_types can_cast: x.dtype, y.dtype
promote_types: x.dtype, float
issubdtype: x.dtype, xp.floating | xp.int32, xp.integer
isdtype: x.dtype, 'integral' | xp.float32, ('bool', xp.float32)
dtype: xp.float32
finfo: = f(xp.float32).eps
iinfo: = f(xp.int8).max
bool bool_ int8 int16 int32 uint8 uint16 uint32 float16 float32 single complex64 csingle: i | 1
int64 int_ uint64 uint float64 float_ double complex128 complex_ cdouble: = xp.dtype(f)
character complexfloating flexible floating generic inexact integer number object_ signedinteger
    unsignedinteger: = xp.issubdtype(x.dtype, f)
e euler_gamma inf nan pi: = xp.array(f)
newaxis: = x[f]
ndarray: = isinstance(x, f) | = isinstance(1.0, f)
array_repr array_str: np.ones(2)
get_printoptions: = f()['precision']
"""

# The keywords that those calls leave out.
NUMPY += """
frompyfunc: = f(xp.add, 2, 1, identity=0).reduce(x)
add multiply: = f.reduce(m, 1, float, keepdims=True, initial=2, where=c) | = f.accumulate(m, 1)
all any: m, 1, where=c
amax amin nanmax nanmin: m, 1, keepdims=True, initial=1, where=c
nansum nanprod: m, 1, 'float32', keepdims=True, initial=2, where=c
nanmean: m, 1, 'float32', keepdims=True, where=c
std var nanstd nanvar: m, 1, 'float32', ddof=1, keepdims=True | m, 1, where=c, mean=m[:, :1]
    | m, 0, ddof=4
median nanmedian: m, 1, overwrite_input=False, keepdims=True
nanargmax nanargmin: m, 1, keepdims=True
nancumsum nancumprod: m, 1, float
quantile nanquantile: x, 0.4, overwrite_input=False, method='inverted_cdf', weights=w
    | m, 0.5, method='nearest' | m, 0.3, method='midpoint' | m, 0.3, (0, 1), method='higher'
percentile nanpercentile: x, 40.0, overwrite_input=False,
    method='inverted_cdf', keepdims=True, weights=w
cumulative_sum cumulative_prod: x, dtype=float
trace: m, dtype=float
allclose isclose: z, z * 1.01, rtol=0.1, equal_nan=True
array_equal: z, z, True
diff: m, axis=0, append=n
ediff1d: x, to_begin=s
gradient: m, axis=1, edge_order=None | x, w
trapezoid: m, dx=0.5, axis=0
unwrap: m * 3, 4.0, 0
cov: m, None, False, True, dtype=float | m, ddof=2, fweights=i, aweights=w[:4]
corrcoef: m, rowvar=False, dtype=float
convolve correlate inner vdot: u, v, preferred_element_type='float32'
vecdot: m, n, axis=0, preferred_element_type='float32'
tensordot: q, r, preferred_element_type='float32'
einsum: 'i,i', x, y, preferred_element_type='float32' | 'ii', q, preferred_element_type='float32'
einsum_path: = f('ij,jk', q, r, optimize=False)[0]
histogram_bin_edges: x, 2, (0, 1), w
histogram2d: x, y, 2, [(-2, 3), (-2, 3)], w, True
histogramdd: m.T, 2, [(-2, 3)] * 3, w[:4], True
digitize: x, w, method='compare_all'
searchsorted: w[::-1], x, sorter=xp.argsort(w[::-1])
nan_to_num: z, copy=True, neginf=-3.0
piecewise: x, [b], [lambda e, a, by: e * a + by], 2, by=1
apply_along_axis: lambda e, a, by: e * a + by, 0, m, 2, by=1
cross: m, n.T, 0, 1, 0
polymul: xp.append(0 * u[:1], u), w, trim_leading_zeros=True
polydiv: w, w[:2], trim_leading_zeros=True
polyval: u, y, unroll=1
polyder: x, 2
polyfit: = f(w, d, 1, 1e-6, True)[:4] | w, d, 1, w=w, cov=True | w, d, 1, cov='unscaled'
sort: x, kind=None, order=None
argsort: x, kind=None, order=None, dtype='int16'
lexsort: (m, c), 0
unique: z, equal_nan=False, size=12, sorted=True
unique_all unique_counts unique_inverse unique_values: d, size=5, fill_value=7
intersect1d setdiff1d setxor1d: w, d[:3], True, size=6
isin: w, d[:3], True, method='sort'
extract: c, m, size=12, fill_value=1
trim_zeros: d, 'f' | xp.pad(w[None], 1), axis=0 | xp.pad(w[None], 1), 'b' | 0 * w, 'f' | 0 * w
take: x, i[:2], unique_indices=True, indices_are_sorted=True
take_along_axis: x, k, 0, 'fill', 1, wrap_negative_indices=False
put: x, k, v, 'clip', inplace=False
put_along_axis: x, k[:2], s, 0, False, mode='clip'
fill_diagonal: m.T, s, False, inplace=False
delete: x, i[:2], assume_unique_indices=True
ravel_multi_index: (i, i), (4, 4), 'wrap', dtype='int16'
hstack vstack dstack: [m, n], dtype='float32' | [w, d], dtype='int32'
meshgrid: u, v, copy=True
reshape: m, -1, copy=True
copy: m, 'K'
ravel: m, 'F'
squeeze: m[None, :1], 1
rot90: t, 3, (2, 0)
diagonal: t, -1, 2, 1
rollaxis: t, 0, 2
packbits: c, 1, 'little'
unpackbits: j.astype('uint8'), 1, -3, 'little'
pad: m, 2, 'edge' | m, 2, 'wrap' | m, 2, 'symmetric', reflect_type='odd' | m, 1, 'maximum'
    | x, 2, 'mean', stat_length=3 | x, 2, 'median' | x, 3, 'linear_ramp', end_values=2
    | m, ((0, 1), (2, 0)), constant_values=((1, 2), (3, 4))
array asarray: x, copy=True, order='K'
astype: x, 'float32', copy=True | w * 200, 'uint8' | -w * 200, 'int8' | -w, 'uint32' | z, 'int32'
average: m, 1, xp.zeros_like(n) | t, (2, 0), t[:, 0].T, True, True | m, 1, returned=True
quantile nanquantile: t, w[:2], (0, 2), keepdims=True | z, 0.5, 1, method='lower' | s, 0.5
empty: = f(2, int) * 0
empty_like: = f(m, int, (2,)) * 0
full_like: m, 2, shape=(2,)
linspace: u, v, 3, axis=1 | -3, 2, 4, dtype=int | s, 1, 1, retstep=True
logspace: w, d, 3, False, 2.0, float, 1
geomspace: w, d + 1, 3, False, float, 1
identity: 2, int
diag_indices: 2, 3
tril_indices triu_indices: 3, 1, 4
tril_indices_from triu_indices_from: m, 1
mask_indices: 3, xp.triu, 1, size=3
fromfunction: lambda a: a * 2, (2,), dtype=int
frombuffer: bytes(range(8)), 'int16', 2, 2
fromstring: '1 2 3', int, 2, sep=' '
from_dlpack: np.arange(3, dtype='float32'), copy=True
"""

LINALG = """
cholesky det inv slogdet eigvalsh cond svdvals matrix_rank pinv: q
cholesky: q, upper=True
eigh: = xp.abs(f(q).eigenvectors) | = f(q + 0.5 * xp.triu(q)).eigenvalues
eig: = xp.sort(f(q).eigenvalues)
eigvals: = xp.sort(f(q))
qr: = xp.abs(f(q).R) | = xp.abs(f(m, 'r'))
svd: = f(m).S | = xp.abs(f(q, False).U) | m, compute_uv=False
solve tensorsolve: q, v
lstsq: m.T, y[:4] | q, r
tensorinv: q, 1
matrix_power: q, 2
norm vector_norm matrix_norm: m | m, ord=1, keepdims=True
norm: x | m, axis=1
cross outer vecdot: u, v
matmul tensordot: q, r
multi_dot: [q, r, n]
diagonal trace matrix_transpose: t
cholesky: xp.tril(q), symmetrize_input=False
eigh: = f(xp.triu(q), 'U', False).eigenvalues
eigvalsh: xp.triu(q), 'U', symmetrize_input=False
slogdet: q, method='qr'
cond: q, 1 | q, 'fro'
matrix_rank: q, 0.5, hermitian=True | q, tol=2.0
pinv: q, 0.5, True | q, rcond=0.5
svd: = f(q, hermitian=True, subset_by_index=(0, 3)).S
tensorsolve: q, v, (0,)
lstsq: m.T, y[:4], 1e-4, numpy_resid=True | q, v, 0.5
vector_norm: xp.divide(t, 2), axis=(0, 2), ord=3 | x, ord=0 | x, ord=xp.inf
cross: m, n, axis=0
vecdot: m, n, axis=0, preferred_element_type='float32'
matmul: q, r, preferred_element_type='float32'
tensordot: q, n, axes=1, preferred_element_type='float32'
diagonal: m, offset=1
trace: m, offset=1, dtype=float
"""

FFT = """
fft ifft rfft irfft hfft ihfft: x | m, 4, 0, 'ortho'
fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift: m
fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn: t, (3, 4), (0, 1), 'forward'
fftshift ifftshift: m, 0
fftfreq rfftfreq: 5 | 4, 0.5, dtype='float32'
"""

NN = """
celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid
    log_softmax logmeanexp logsumexp mish relu relu6 selu sigmoid silu softmax softplus
    sparse_plus sparse_sigmoid standardize swish tanh: m | z
soft_sign: m
squareplus: xp.divide(m, 1)
celu elu gelu hard_sigmoid log_sigmoid log_softmax logsumexp mish relu6 sigmoid softmax softplus:
    x * 40
celu elu leaky_relu squareplus: x, 0.5 | x, w
relu sigmoid softplus elu: s | 0.5
gelu: x, False | z, False
glu: t, 0
log1mexp: w | x
softmax log_softmax logmeanexp: xp.divide(m, 1), 0, c | t, (0, 2) | m, None
    | xp.divide(m, 1), 1, c & False
logmeanexp: m, 1, keepdims=True
logsumexp: m, 1, abs(n), True | m, 0, n, return_sign=True | m, 1, where=c | z, 0 | x, b=d
standardize: m, 0, s, abs(x[:4]), 0.1 | t, (0, 2), algorithm='stable' | m, None, where=c
one_hot: k, 3 | j, 4, dtype=bool, axis=1 | 1, 2
dot_product_attention: t, t * 2, t[::-1], is_causal=True
"""

LAX = """
clamp: s, x, s * 2 | x, y, abs(x) | d[0], z, d[1] | 0.0, 3.0, 2.0 | p, k, i[0]
select: b, x, y | True, x, x
top_k: x, 3 | d, 6 | z, 2 | m, 2, axis=0
stop_gradient: {'a': x * 1}
dynamic_slice: m, (i[0], p), (2, 2) | m, (-1, 9), (1, 3)
    | m, k[:2], (2, 2), allow_negative_indices=False
dynamic_update_slice: m, n[:2, :2], (p, k[0])
dynamic_slice_in_dim: m, p, 3, 1 | x, -2, 2
dynamic_index_in_dim: m, p, 1 | m, 7, keepdims=False
dynamic_update_slice_in_dim: x, u, p, 0 | m, q, 9, -1
dynamic_update_index_in_dim: m, u, p, 1 | x, s, -1, 0
dynamic_update_slice: x, u, (k[0],), allow_negative_indices=False
dynamic_slice_in_dim: x, k[0], 2, allow_negative_indices=False
dynamic_index_in_dim: x, k[0], allow_negative_indices=False
dynamic_update_slice_in_dim: x, u, k[0], 0, allow_negative_indices=False
dynamic_update_index_in_dim: x, s, k[0], 0, allow_negative_indices=False
"""

OPS = """
segment_sum: m.T, i, 5 | x[:4], k, 3 | x[:4], k, 3, mode='clip' | x[:4], i
    | u, xp.sort(i[1:]), 4, True, True, 2
"""

# Operators, methods and indexing, on the arrays of either mode.
ARRAY = """
operators: = x + y | = x - 1 | = 1.0 - x | = x * y | = 2 * x | = x / y | = 1 / w | = x // w
    | = x % 3 | = x**2 | = 2.0**x | = q @ v | = divmod(x, w) | = -x | = +x | = abs(x) | = ~b
    | = b & (x > y) | = b ^ True | = i << 1 | = 64 >> i | = x == y | = x != 1 | = x <= 0.5 | = s < s
    | = s * s | = np.float64(2) * x | = np.int64(2) - x | = np.ones(6) * x | = x * np.ones(6)
    | = round(w, 1)
methods: = m.sum() | = m.mean(0) | = m.std() | = m.var(1) | = m.max(1) | = m.min() | = m.prod(0)
    | = m.any() | = m.all(0) | = b.any() | = b[0].all() | = m.argmax() | = m.argmin(0) | = x.sort()
    | = d.argsort() | = x.cumsum() | = x.cumprod() | = x.clip(0, 1) | = x.round(1) | = u.dot(v)
    | = x.take(k) | = x.repeat(2) | = m.trace() | = m.diagonal() | = m.ptp() | = x.conj()
    | = x.astype(float) | = x.astype(xp.int32) | = w.searchsorted(x) | = c.nonzero(size=3)
    | = x.compress(b, size=2) | = m.T | = t.mT | = m.ravel() | = m.flatten() | = m.reshape(2, 6)
    | = m[:1].squeeze() | = m.swapaxes(0, 1) | = t.transpose(1, 0, 2) | = x.real | = x.imag
    | = x.copy() | = list(u) | = x.argpartition(2)
reads: = x[0] | = x[-1] | = x[1:] | = m[1, 2] | = m[:, 0] | = t[..., None, 1] | = x[i] | = x[p]
    | = m[j, 1] | = x[b] | = s[None] | = s[()] | = x.at[k].get() | = x.at[k].get(mode='clip')
    | = m.at[k, 1:].get(mode='fill') | = m.at[1, k].get(mode='fill', fill_value=1) | = x.at[9].get()
updates: = x.at[0].set(True) | = w.at[:2].set([1, 2.5]) | = w.at[1].add(0.5) | = x.at[1:4].set(u)
    | = x.at[-1].set(s) | = x.at[9].set(s) | = x.at[k].set(x[:4]) | = m.at[:, 1].set(u)
    | = m.at[c].set(s) | = x.at[i].add(x[:4]) | = x.at[k].add(s) | = x.at[k].add(s, mode='clip')
    | = m.at[j, 1:].add(s) | = x.at[2].add(s) | = x.at[i].subtract(s) | = x.at[i].multiply(x[:4])
    | = w.at[i].divide(2) | = w.at[i].power(2) | = x.at[i].min(x[2:]) | = x.at[k].max(x[2:])
    | = w.at[i].apply(xp.square) | = s.at[()].set(x[0])
    | = x.at[k].add(s, mode='drop', wrap_negative_indices=False) | = s.at[...].add(s)
"""

# Long axes: g (6000, 2) lies around 1, and l (300000, 2) is float32 near 0.1.
LONG = """
sum mean var std nansum nanmean nanvar nanstd average cumsum nancumsum cumulative_sum trapezoid:
    g, axis=0 | l, axis=0 | g[:, 0] | l[:, 0]
sum mean: l | g, 0, g.dtype | g.astype(bool), 0, 'float16'
prod nanprod cumprod: g[:12], 0
trace: g[:, None] * xp.ones((2, 1), g.dtype), 0, 1, 2
add: = f.reduce(g) | = f.reduce(l) | = f.accumulate(l)
dot inner vdot vecdot convolve correlate: g[:, 0], g[:, 1]
matmul dot: g.T, g
einsum: 'ij->j', g | 'ij->j', l | 'ij,ij->j', g, g
cov corrcoef: g.T
median max argmax sort argsort count_nonzero: g, axis=0
quantile: g, 0.3, 0
linalg.norm: g | l | l, axis=0
linalg.vector_norm: g, axis=0, ord=1
nn.softmax: = f(g, 0) * 6000
nn.logsumexp: g, 0
nn.standardize: g, 0, algorithm='stable'
"""

# Empty inputs: e (0,) and h (0, 3).
EMPTY = """
all any sum prod mean std var count_nonzero nansum nanprod nanmean nanvar average cumsum cumprod
    nancumsum sort argsort flip: e | h, axis=0 | h, axis=1
max min nanmax nanmin argmax argmin ptp median nanmedian: h, axis=1
max min nanmax: e, initial=1
quantile: h, 0.5, 1
abs sin diff ediff1d unwrap unique nonzero argwhere trim_zeros nan_to_num round diag
    vander sort_complex polyder poly roots atleast_2d: e
nonzero flatnonzero argwhere: e, size=2
add dot inner vdot outer kron append allclose array_equal isin searchsorted digitize polyval polyadd
    intersect1d setdiff1d setxor1d union1d: e, e
isin searchsorted digitize polyval append kron: e, w | w, e
intersect1d setdiff1d setxor1d union1d: e, w, size=2 | w, e, size=2
interp: e, w, w
matmul: h.T, h | h, u
einsum: 'ij->j', h
trace tril transpose diagonal: h
roll tile repeat pad resize array_split: e, 2
repeat: x, 0, total_repeat_length=2 | e, 2, total_repeat_length=0
take: x, i[:0] | e, i[:0]
take_along_axis: x, i[:0], 0
put: x, i, e, inplace=False | x, i[:0], u, inplace=False | e, i, u, 'wrap', inplace=False
place: e, b[:0], u, inplace=False
insert: e, 0, s | x, i[:0], e
delete: x, i[:0]
bincount: i[:0], length=2
histogram: e, 2, (0, 1)
unravel_index: i[:0], (2, 3)
concatenate: [e, x]
where: b[:0], e, 1
piecewise: e, [b[:0]], [xp.negative]
apply_along_axis: xp.sum, 0, h | xp.sum, 1, h
vectorize: = f(xp.sum, signature='(n)->()')(h)
linspace: 0, 1, 0
add: = f.reduce(h) | = f.accumulate(e) | = e.at[i].add(s) | = x.at[i[:0]].set(e)
linalg.norm: e | h, axis=0 | e, xp.inf
linalg.det: h[:, :0]
nn.softmax: e
nn.logsumexp: h, 0
nn.one_hot: i[:0], 2
"""


def parse(text):
    """The (name, expression) pairs of a table."""
    pairs = []
    for entry in text.strip().replace("\n    ", " ").replace("\n\n", "\n").splitlines():
        names, _, calls = entry.partition(": ")
        calls = [call.strip() for call in calls.split(" | ")]
        expressions = [call[2:] if call.startswith("= ") else f"f({call})" for call in calls]
        pairs += [(name, expression) for name in names.split() for expression in expressions]
    return pairs


def values(first, second, seed=0):
    """The plain NumPy arrays that the calls name."""
    rng = np.random.default_rng(seed)

    def draw(dtype, *shape):
        x = rng.uniform(-1.5, 2.5, (2, *shape))
        kind = np.dtype(dtype).kind
        by_kind = {"b": x[0] > 0, "i": x[0] * 2, "u": abs(x[0]) * 2, "c": x[0] + 1j * x[1]}
        return np.asarray(by_kind.get(kind, x[0])).astype(dtype)

    shapes = {"s": (), "x": (6,), "u": (3,), "m": (3, 4), "t": (2, 3, 4)}
    arrays = {name: draw(first, *shape) for name, shape in shapes.items()}
    shapes = {"y": (6,), "v": (3,), "n": (3, 4), "r": (3, 3)}
    arrays |= {name: draw(second, *shape) for name, shape in shapes.items()}
    nan, inf = np.nan, np.inf
    return arrays | {
        "q": np.array(np.eye(3) if first == "bool" else [[5, 1, 0], [1, 3, 1], [0, 1, 2]], first),
        "e": np.zeros(0, first),
        "h": np.zeros((0, 3), first),
        "i": np.array([1, 3, 1, 0], "int32"),
        "j": np.array([[2, 0], [1, 1], [2, 0]], "int32"),
        "k": np.array([-2, 7, 1, -9], "int32"),
        "p": np.array(2, "int32"),
        "b": np.array([1, 0, 1, 1, 0, 0], bool),
        "c": draw(bool, 3, 4),
        "d": np.array([0, 2, 1, 2, 1, 0], "float32"),
        "w": np.array([0.25, 0.5, 1, 1.25, 2, 2.125], "float32"),
        "z": np.array([[1, nan, 3, 2], [nan, nan, 0, 5], [inf, nan, -inf, 1]], "float32"),
    }


def long_values(dtype):
    rng = np.random.default_rng(0)
    return {
        "g": rng.uniform(0.5, 1.5, (6000, 2)).astype(dtype),
        "l": rng.uniform(0.1, 0.1001, (300_000, 2)).astype("float32"),
    }


def non_finite_values(seed):
    """Float32 values, of which a third are NaN, infinite or a zero of either sign."""
    rng, arrays = np.random.default_rng(seed), values("float32", "float32", seed)
    specials = [np.inf, -np.inf, 0.0, -0.0] + [np.nan] * (seed % 2)
    for name in "sxumtyvnr":
        x = arrays[name]
        arrays[name] = np.where(rng.random(x.shape) < 1 / 3, rng.choice(specials, x.shape), x)
        arrays[name] = arrays[name].astype("float32")
    return arrays
