package cron

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A field is one of the five of an expression.
type field struct {
	name   string
	first  int      // the lowest value
	period int      // how many values there are before they repeat
	names  []string // of the values, in full
	forms  string   // what it accepts, for an error
}

const weekdayField = 4

var fields = [...]field{
	{"minute", 0, 60, nil, "0 to 59"},
	{"hour", 0, 24, nil, "0 to 23"},
	{"day of month", 1, 31, nil, "1 to 31, L (the last day), L-2 (two days before it), 15W (the working day nearest the 15th) or LW"},
	{"month", 1, 12, strings.Fields("JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"), "1 to 12 or JAN to DEC"},
	{"weekday", 0, 7, strings.Fields("SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"),
		"0 to 7 (both are Sunday), SUN to SAT, MON#2 (the month's second Monday) or FRI#L (its last Friday)"},
}

var (
	word          = regexp.MustCompile(`[A-Z]{3,}`)
	lastWeekday   = regexp.MustCompile(`^([0-7]|[A-Z]{3})L$`) // 5L or FRIL
	wildcardRange = regexp.MustCompile(`^[*?]-`)              // the parser would ignore the range's end
)

// normalizeFields checks an expression's fields, and spells them as the parser needs.
func normalizeFields(texts []string) (string, error) {
	if len(texts) != len(fields) {
		advice := ""
		if len(texts) > len(fields) {
			advice = `; there is no field for seconds, a year or a command, and "@every 30s" runs more often than each minute`
		}
		return "", fmt.Errorf("it needs 5 fields (minute, hour, day of month, month, weekday) and has %d%s", len(texts), advice)
	}
	normal := make([]string, len(texts))
	for position, text := range texts {
		items := strings.Split(text, ",")
		for i, item := range items {
			if item == "" {
				continue
			}
			var err error
			if items[i], err = normalizeItem(position, item); err != nil {
				return "", err
			}
		}
		normal[position] = strings.Join(items, ",")
	}
	return strings.Join(normal, " "), nil
}

// normalizeItem does the same for one item of the list in the field at position.
func normalizeItem(position int, typed string) (string, error) {
	f := fields[position]
	item := word.ReplaceAllStringFunc(strings.ToUpper(typed), f.abbreviate)
	if position == weekdayField {
		item = lastWeekday.ReplaceAllString(item, "$1#L")
	}
	if accepts(position, item) {
		return item, nil
	}

	// The parser refuses a step that passes the end of its range. In cron, such an item is the range's start.
	span, stepText, _ := strings.Cut(item, "/")
	if step, err := strconv.Atoi(stepText); err == nil && step > 1 && accepts(position, span+"/1") {
		// Cron would run */90 every 60 minutes, which is not what its author meant.
		if step > f.period {
			return "", fmt.Errorf(`the %s %q has a step over %d, but steps start again at %d; for a longer interval use @every, as in "@every 90m" or "@every 48h"`,
				f.name, typed, f.period, f.first)
		}
		if span == "*" || span == "?" {
			return strconv.Itoa(f.first), nil
		}
		start, _, _ := strings.Cut(span, "-")
		return start, nil
	}
	return "", fmt.Errorf("the %s %q is not valid; use %s, or *, a list (1,3), a range (1-5) or a step (*/2)", f.name, typed, f.forms)
}

// abbreviate shortens a name such as TUES or TUESDAY to the three letters that the parser knows.
func (f field) abbreviate(typed string) string {
	for _, name := range f.names {
		if strings.HasPrefix(name, typed) {
			return name[:3]
		}
	}
	return typed
}

// accepts reports whether the parser reads item in the field at position.
func accepts(position int, item string) bool {
	expr := []string{"*", "*", "*", "*", "*"}
	expr[position] = item
	_, err := parser.Parse(strings.Join(expr, " "))
	return err == nil && !wildcardRange.MatchString(item)
}
