// What each stage of a PE does, in words and numbers.
//
// A stage has a `title`, and functions of the operation that is in it: `work` is its arithmetic, and
// `signals` give what a signal's bits mean, as `[how, value, remark]`, from the signal's fields.
// An operation of wave 2 also has its `scale`. In any text, ^ begins a power.

const { bias } = trace;
const factor = (x) => (/^≈?−/.test(number(x)) ? `(${number(x)})` : number(x));
const power = (exponent) => `2^${number(exponent)}`;
const exponentText = (x) => (x === null ? "none" : number(x));
const times = (it) => `${factor(it.activation)} × ${factor(it.weight)}`;
const isOrdinary = (it) => Number.isFinite(it.product) && it.product !== 0;
const exponentOf = (x) => Math.floor(Math.log2(Math.abs(x)));
const significandOf = (x) => Math.abs(x) / 2 ** exponentOf(x);
const unitOf = (it) => it.scale - trace.sumFractionBits;

// "=" if `exact` is what came out, and otherwise that it was rounded.
function gives(exact, result) {
  const same = exact === result || (Number.isNaN(exact) && Number.isNaN(result));
  return `${same ? "=" : "rounds to"} ${number(result)}`;
}

// Two doubles can lose a small addend, which must not pass for an exact sum.
function sumGives(x, y, result) {
  const lost = Number.isFinite(x + y) && (x + y - x !== y || x + y - y !== x);
  return lost ? `rounds to ${number(result)}` : gives(x + y, result);
}

function wholeSum(it) {
  return `${number(it.north)} + ${times(it)} ${sumGives(it.north, it.product, it.south)}`;
}

const asPower = (x) => `${number(x / 2 ** exponentOf(x))} × ${power(exponentOf(x))}`;
const float = (x) => [Number.isFinite(x) && x !== 0 ? `${asPower(x)} =` : "stands for", x];

function fp32({ sign, exponent, fraction }) {
  const word = Uint32Array.of(sign * 2 ** 31 + exponent * 2 ** 23 + fraction);
  return new Float32Array(word.buffer)[0];
}

// Where the product is 0, ∞ or NaN, flags decide it and the other bits do not matter.
const ifOrdinary = (meaning) => (bits, it) => (isOrdinary(it) ? meaning(bits, it) : ["(not used)"]);
const exponentSum = ({ value }) => [`− ${2 * bias} =`, value - 2 * bias];
const scaleMeaning = (bits) => (bits.value ? exponentSum(bits) : ["means none"]);
const significands = ({ value }) => {
  return [`× ${power(-trace.productFractionBits)} =`, value / 2 ** trace.productFractionBits];
};

// An integer of wave 2, which stands for `value`.
function inUnits(it, value) {
  if (!Number.isFinite(value)) return ["(not used); the flags say", value];
  return [it.scale === null ? "stands for" : `× ${power(unitOf(it))} =`, value];
}

function unitNote(it) {
  if (it.scale === null) return "This sum has no scale: all its products are 0.";
  const unit = `${power(it.scale)} ÷ ${power(trace.sumFractionBits)} = ${power(unitOf(it))}`;
  return `This row's scale is ${number(it.scale)}, so its unit is ${unit}.`;
}

const TAKE_OPERANDS = {
  title: "Take the two numbers",
  work: (it) => `A[${it.row},${it.k}] × W[${it.k},${it.n}] is ${times(it)}`,
  signals: { activation: (_, it) => float(it.activation), weight: (_, it) => float(it.weight) },
};

const both = (it) => `${number(it.activation)} and ${number(it.weight)}`;
const withFlags = (work) => (it) => {
  if (isOrdinary(it)) return work(it);
  return `The flags say that ${times(it)} = ${number(it.product)}`;
};

const addExponents = withFlags((it) => {
  const [a, w] = [exponentOf(it.activation), exponentOf(it.weight)];
  return `Those of ${both(it)} give ${number(a)} + ${factor(w)} = ${number(a + w)}`;
});

const multiplySignificands = withFlags((it) => {
  const [a, w] = [significandOf(it.activation), significandOf(it.weight)];
  return `Those of ${both(it)} give ${number(a)} × ${number(w)} = ${number(a * w)}`;
});

function exponentTotal({ activation, weight }) {
  return activation === null || weight === null ? null : activation + weight;
}

function storedExponent({ nonzero, exponent }) {
  if (!nonzero) return ["a zero has none"];
  const remark = exponent === 2 * bias + 1 ? "(∞ or NaN)" : "";
  return [`${exponent} − ${bias} =`, exponent - bias, remark];
}

const SCALE_STAGES = [
  {
    title: "Take the two exponents",
    work: (it) => `Those of A[${it.row},${it.k}] and W[${it.k},${it.n}] are ` +
      `${exponentText(it.activation)} and ${exponentText(it.weight)}`,
    signals: { activation: storedExponent, weight: storedExponent },
  },
  {
    title: "Add them",
    work: (it) => exponentTotal(it) === null
      ? "The product is 0, and does not count"
      : `${number(it.activation)} + ${factor(it.weight)} = ${number(exponentTotal(it))}`,
    signals: {
      s1_exponent: (bits, it) => (exponentTotal(it) === null ? ["(not used)"] : exponentSum(bits)),
      north: scaleMeaning,
    },
  },
  {
    title: "Pass the larger one south",
    work: (it) => `max(${exponentText(it.north)}, ${exponentText(exponentTotal(it))}) = ` +
      exponentText(it.south),
    signals: { s2_scale: scaleMeaning },
  },
];

const FAR = 32; // The top bit of a distance stands for all from here on.
const termValue = ({ whole, carry }, it) => (whole + carry) * 2 ** unitOf(it);

const SUM_STAGES = [
  TAKE_OPERANDS,
  {
    title: "Add the exponents",
    work: addExponents,
    signals: { s1_exponent: ifOrdinary(exponentSum), "north.scale": scaleMeaning },
  },
  {
    title: "Multiply the significands",
    work: multiplySignificands,
    signals: {
      s2_product: ifOrdinary(significands),
      s2_scale: scaleMeaning,
      s2_distance: ifOrdinary(({ value }) => {
        return [value < FAR ? "places below the scale" : `means ${FAR} places or more`];
      }),
    },
  },
  {
    title: "Shift the product to the scale",
    work: (it, { term }) => {
      const aligned = isOrdinary(it) ? termValue(term.values, it) : it.product;
      return `${times(it)} ${gives(it.product, aligned)}`;
    },
    note: unitNote,
    signals: {
      term: (bits, it) => {
        if (!Number.isFinite(it.product)) return ["(not used)"];
        const [how, value] = inUnits(it, termValue(bits, it));
        return [`${number(bits.whole + bits.carry)} ${how}`, value];
      },
      "north.partial_sum": (_, it) => inUnits(it, it.north),
    },
  },
  {
    title: "Add, and pass the sum south",
    work: wholeSum,
    note: unitNote,
    signals: { s4_partial_sum: (_, it) => inUnits(it, it.south) },
  },
];

const insideAdder = (title) => ({ title: `Adder: ${title}` });

const IEEE_STAGES = [
  TAKE_OPERANDS,
  {
    title: "Add the exponents",
    work: addExponents,
    signals: { s1_exponent: ifOrdinary(exponentSum) },
  },
  {
    title: "Multiply the significands",
    work: multiplySignificands,
    signals: { s2_product: ifOrdinary(significands), s2_exponent: ifOrdinary(exponentSum) },
  },
  {
    title: "Bring the significand below 2",
    work: withFlags((it) => `${times(it)} = ${asPower(it.product)}`),
    signals: {
      s3_fraction: ifOrdinary(({ value }) => {
        const places = trace.productFractionBits + 1;
        return [`× ${power(-places)} + 1 =`, 1 + value / 2 ** places];
      }),
      s3_exponent: ifOrdinary(({ value }) => [`− ${bias} =`, value - bias]),
    },
  },
  {
    title: "Meet the sum from above",
    work: (it, { s4_product }) => `${times(it)} ${gives(it.product, fp32(s4_product.values))}`,
    signals: { s4_product: (bits) => float(fp32(bits)), north: (_, it) => float(it.north) },
  },
  ...["compare the exponents", "shift the smaller number", "add"].map(insideAdder),
  ...["by 16 places", "by 8 and 4", "by 2 and 1"].map((step) => insideAdder(`shift back, ${step}`)),
  {
    title: "Round, and pass the sum south",
    work: wholeSum,
    signals: { south: (_, it) => float(it.south) },
  },
];

const STAGES = { scale: SCALE_STAGES, sum: SUM_STAGES, ieee: IEEE_STAGES };
