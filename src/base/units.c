#include "base/units.h"

#include <string.h>

#include "base/error.h"
#include "base/util.h"

#define DIGITS "0123456789"
#define TOO_LARGE UINT64_MAX

/* A decimal number and the unit after it, as parts of the text. */
struct quantity {
	const char *whole, *fraction, *unit;
	size_t whole_length, fraction_length, unit_length;
};

/* Returns what follows the unit, or NULL if the text does not begin with a number. */
static const char *scan_quantity(const char *text, struct quantity *quantity)
{
	*quantity = (struct quantity){ .whole = text, .whole_length = strspn(text, DIGITS) };
	text += quantity->whole_length;
	if (*text == '.') {
		quantity->fraction = ++text;
		quantity->fraction_length = strspn(text, DIGITS);
		if (!quantity->fraction_length)
			return NULL;
		text += quantity->fraction_length;
	} else if (!quantity->whole_length) {
		return NULL;
	}
	quantity->unit = text + (text[0] == ' ' && text[1]);
	quantity->unit_length = strcspn(quantity->unit, DIGITS ".");
	return quantity->unit + quantity->unit_length;
}

/* The number times @factor (at most 2^60), rounded up. TOO_LARGE if that exceeds INT64_MAX. */
static uint64_t scale(const struct quantity *quantity, uint64_t factor, bool *exact)
{
	uint64_t whole = 0, carry = 0;

	/* Long multiplication from the last digit, so that a fraction may have any length. */
	*exact = true;
	for (size_t i = quantity->fraction_length; i--;) {
		carry += (uint64_t)(quantity->fraction[i] - '0') * factor;
		*exact = *exact && carry % 10 == 0;
		carry /= 10;
	}
	carry += !*exact;
	for (size_t i = 0; i < quantity->whole_length; i++) {
		if (whole > INT64_MAX / 10)
			return TOO_LARGE;
		whole = whole * 10 + (uint64_t)(quantity->whole[i] - '0');
	}
	return whole > (INT64_MAX - carry) / factor ? TOO_LARGE : whole * factor + carry;
}

/* tolower() and strcasecmp() follow the program's locale, and in Turkish 'I' is not 'i'. */
static int ascii_lower(char letter)
{
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* @word is in lower case. */
static bool is_word(const char *text, size_t length, const char *word)
{
	if (length != strlen(word))
		return false;
	for (size_t i = 0; i < length; i++)
		if (ascii_lower(text[i]) != word[i])
			return false;
	return true;
}

/* ---- Sizes ---- */

/* 0 if @unit is unknown. */
static uint64_t bytes_in(const char *unit, size_t length)
{
	static const char prefixes[] = "kmgtp";
	const char *prefix;
	uint64_t base, bytes = 1;

	if (!length || is_word(unit, length, "b"))
		return 1;
	prefix = strchr(prefixes, ascii_lower(*unit));
	if (!prefix)
		return 0;
	if (length == 1 || is_word(unit + 1, length - 1, "i") ||
	    is_word(unit + 1, length - 1, "ib"))
		base = 1024;
	else if (is_word(unit + 1, length - 1, "b"))
		base = 1000;
	else
		return 0;
	for (const char *at = prefixes; at <= prefix; at++)
		bytes *= base;
	return bytes;
}

int yd_size_parse(const char *text, uint64_t *size)
{
	struct quantity quantity;
	const char *rest = scan_quantity(text, &quantity);
	uint64_t factor = rest && !*rest ? bytes_in(quantity.unit, quantity.unit_length) : 0, bytes;
	bool exact;

	/* In much of the world, 1.000 is a thousand. */
	if (!factor || (factor == 1 && quantity.fraction))
		return yd_fail(-EINVAL,
			       "'%.64s' is not a size; give a whole number of bytes, or a number "
			       "with a unit, such as 1.5G: K, M, G, T and P (or KiB...) are powers "
			       "of 1024, and KB, MB... of 1000",
			       text);
	if (quantity.unit_length == 2 && quantity.unit[0] <= 'Z' && quantity.unit[1] == 'b')
		return yd_fail(-EINVAL,
			       "'%.64s' is not a size, as %s may mean bits; for bytes, write %cB",
			       text, quantity.unit, quantity.unit[0]);
	bytes = scale(&quantity, factor, &exact);
	if (bytes == TOO_LARGE)
		return yd_fail(-EINVAL, "'%.64s' is too large; the limit is %" PRId64 " bytes",
			       text, INT64_MAX);
	*size = bytes;
	return 0;
}

/* ---- Times ---- */

/* 0 if @unit is unknown. */
static uint64_t milliseconds_in(const char *unit, size_t length)
{
	static const struct {
		const char *name;
		uint64_t ms;
	} units[] = { { "ms", 1 },	{ "s", 1000 },	  { "sec", 1000 },  { "m", 60000 },
		      { "min", 60000 }, { "h", 3600000 }, { "d", 86400000 } };

	for (size_t i = 0; i < ARRAY_LEN(units); i++)
		if (is_word(unit, length, units[i].name))
			return units[i].ms;
	return 0;
}

bool yd_time_parse(const char *text, uint32_t default_ms, uint64_t *ms)
{
	uint64_t sum = 0, previous_factor = UINT64_MAX;
	const char *rest = text;

	do {
		struct quantity quantity;
		uint64_t factor, part;
		bool exact;

		rest = scan_quantity(rest, &quantity);
		if (!rest)
			return false;
		factor = milliseconds_in(quantity.unit, quantity.unit_length);
		if (quantity.whole == text && !*quantity.unit)
			factor = default_ms;
		if (!factor || factor >= previous_factor)
			return false;
		part = scale(&quantity, factor, &exact);
		if (!exact || part > INT64_MAX - sum)
			return false;
		sum += part;
		previous_factor = factor;
	} while (*rest);
	*ms = sum;
	return true;
}
