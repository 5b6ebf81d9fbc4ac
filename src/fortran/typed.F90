! A module for each type of value. yonder_forward joins their generic names.

module yonder_forward_int8
#define VALUE_TYPE integer(int8)
#include "typed.inc"
end module yonder_forward_int8

module yonder_forward_int16
#define VALUE_TYPE integer(int16)
#include "typed.inc"
end module yonder_forward_int16

module yonder_forward_int32
#define VALUE_TYPE integer(int32)
#include "typed.inc"
end module yonder_forward_int32

module yonder_forward_int64
#define VALUE_TYPE integer(int64)
#include "typed.inc"
end module yonder_forward_int64

module yonder_forward_real32
#define VALUE_TYPE real(real32)
#include "typed.inc"
end module yonder_forward_real32

module yonder_forward_real64
#define VALUE_TYPE real(real64)
#include "typed.inc"
end module yonder_forward_real64

module yonder_forward_text
#define VALUE_TYPE character(len=*)
#include "typed.inc"
end module yonder_forward_text
