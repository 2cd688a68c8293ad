; What the arithmetic must give. All rounding to a float is SMT-LIB's own, which is IEEE 754's.
; This file adds only the rules of docs/reference/numerics.md: flushing, one NaN, and the fused terms.

(define-sort Fp32 () (_ BitVec 32))
(define-sort Bf16 () (_ BitVec 16))

(define-fun bit ((x Bool)) (_ BitVec 1) (ite x #b1 #b0))
(define-fun ieee ((x Fp32)) Float32 ((_ to_fp 8 24) x))
(define-fun widened ((x Bf16)) Fp32 (concat x #x0000))

; Subnormal operands and results become a zero of their sign.
(define-fun flush ((x Float32)) Float32
  (ite (fp.isSubnormal x) (ite (fp.isNegative x) (_ -zero 8 24) (_ +zero 8 24)) x))
(define-fun operand ((x Fp32)) Float32 (flush (ieee x)))

; y is the bit pattern of a result. SMT-LIB has a single NaN, and its = tells the zeros apart.
(define-fun encodes ((y Fp32) (result Float32)) Bool
  (ite (fp.isNaN result) (= y #x7fc00000) (= (ieee y) (flush result))))

; The same two rules for the bit patterns that yosys's SymFPU circuits take and give.
(define-fun tidied ((x Fp32)) Fp32
  (ite (fp.isNaN (ieee x)) #x7fc00000 (ite (fp.isSubnormal (ieee x)) (bvand x #x80000000) x)))

; IEEE 754-2019 minimum and maximum. SMT-LIB's own drop a NaN, and leave the zeros unordered.
(define-fun maximum ((x Float32) (y Float32)) Float32
  (ite (or (fp.isNaN x) (fp.isNaN y)) (_ NaN 8 24)
    (ite (or (fp.gt x y) (and (fp.eq x y) (fp.isPositive x))) x y)))
(define-fun minimum ((x Float32) (y Float32)) Float32 (fp.neg (maximum (fp.neg x) (fp.neg y))))
(define-fun truth ((x Bool)) Float32 (ite x ((_ to_fp 8 24) RNE 1.0) (_ +zero 8 24)))

; n × 2^e, rounded once to fp32. Float64 holds it exactly if |n| < 2^53 and |e| < 900.
(define-fun scaled ((n Float64) (e (_ BitVec 11))) Float32
  ((_ to_fp 8 24) RNE (fp.mul RNE n (fp #b0 (bvadd e (_ bv1023 11)) (_ bv0 52)))))

(define-fun unless-special ((plus Bool) (minus Bool) (x Float32)) Float32
  (ite plus (ite minus (_ NaN 8 24) (_ +oo 8 24)) (ite minus (_ -oo 8 24) x)))

(define-fun signed ((negative Bool) (x Float32)) Float32 (ite negative (fp.neg x) x))

; Facts about `times`, the product of two words. Each is proved before it is used.
(define-sort Word () (_ BitVec 64))
(define-fun distributes ((base Word) (a Word) (b Word) (c Word) (d Word)) Bool
  (= (times (bvadd a (bvmul b base)) (bvadd c (bvmul d base)))
     (bvadd (times a c) (bvmul base (bvadd (times a d) (times b c))) (bvmul base base (times b d)))))
(define-fun scales ((p Word) (q Word) (x Word) (y Word)) Bool
  (= (times (bvmul x p) (bvmul y q)) (bvmul p q (times x y))))
(define-fun nudges ((x Word) (d Word) (y Word)) Bool
  (= (times (bvadd (bvmul (_ bv8 64) x) d) y) (bvadd (bvmul (_ bv8 64) (times x y)) (bvmul d y))))
(define-fun fits ((p Word) (q Word) (x Word) (y Word)) Bool
  (=> (and (bvult x p) (bvult y q)) (bvult (times x y) (bvmul p q))))
(define-fun reaches ((p Word) (x Word) (y Word)) Bool
  (=> (= (bvudiv x p) (bvudiv y p) (_ bv1 64)) (bvuge (times x y) (bvmul p p))))

; The fused sum. `scale` is the largest `exponent-sum` in a tile, and a term counts units of
; 2^(scale - 2 × 127 - 24).
(define-fun exponent ((x Bf16)) (_ BitVec 9) (concat #b0 ((_ extract 14 7) x)))
(define-fun significand ((x Bf16)) Word (concat (_ bv1 57) ((_ extract 6 0) x)))
(define-fun product-sign ((a Bf16) (w Bf16)) (_ BitVec 1) ((_ extract 15 15) (bvxor a w)))
(define-fun vanishes ((a Bf16) (w Bf16)) Bool
  (or (fp.isZero (operand (widened a))) (fp.isZero (operand (widened w)))))
(define-fun exponent-sum ((a Bf16) (w Bf16)) (_ BitVec 9)
  (ite (vanishes a w) (_ bv0 9) (bvadd (exponent a) (exponent w))))
(define-fun larger ((x (_ BitVec 9)) (y (_ BitVec 9))) (_ BitVec 9) (ite (bvugt x y) x y))

; Counted in halves of a unit and rounded down, plus a half, rounded down: ties go away from zero.
(define-fun term ((a Bf16) (w Bf16) (scale (_ BitVec 9))) (_ BitVec 40)
  (let ((product ((_ zero_extend 24) ((_ extract 15 0) (times (significand a) (significand w)))))
        (distance ((_ zero_extend 31) (bvsub scale (exponent-sum a w)))))
  (let ((halves (bvlshr (bvshl product (_ bv11 40)) distance)))
  (let ((units (bvlshr (bvadd halves (_ bv1 40)) (_ bv1 40))))
    (ite (vanishes a w) (_ bv0 40) (ite (= (product-sign a w) #b1) (bvneg units) units))))))

; The product is an infinity of this sign. A NaN counts as both.
(define-fun infinite ((a Bf16) (w Bf16) (sign (_ BitVec 1))) Bool
  (let ((x (operand (widened a))) (y (operand (widened w))))
    (or (fp.isNaN x) (fp.isNaN y)
        (and (or (fp.isInfinite x) (fp.isInfinite y))
             (or (vanishes a w) (= (product-sign a w) sign))))))

(define-fun fused-sum ((total (_ BitVec 40)) (scale (_ BitVec 9)) (plus Bool) (minus Bool)) Float32
  (unless-special plus minus
    (scaled ((_ to_fp 11 53) RNE total) (bvsub (concat #b00 scale) (_ bv278 11)))))
