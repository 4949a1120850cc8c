package cron

import (
	"slices"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// runsOn reports whether the schedule has ticks on t's date.
func (s Schedule) runsOn(t time.Time) bool {
	if !has(s.spec.Month, int(t.Month())) {
		return false
	}
	dom := has(s.spec.Dom, t.Day()) ||
		slices.ContainsFunc(s.spec.DomConstraints, func(c gocron.DomConstraint) bool { return dayOfMonth(c, t) == t.Day() })
	dow := has(s.spec.Dow, int(t.Weekday())) ||
		slices.ContainsFunc(s.spec.DowConstraints, func(c gocron.DowConstraint) bool { return isNthWeekday(c, t) })
	either := (s.spec.Dom|s.spec.Dow)&wildcard == 0
	return dom && dow || either && (dom || dow)
}

// dayOfMonth returns the day that L, L-n, LW or nW names in t's month. It is below 1 if there is none.
func dayOfMonth(c gocron.DomConstraint, t time.Time) int {
	switch c.Type {
	case gocron.DomLast:
		return daysInMonth(t)
	case gocron.DomLastOffset:
		return daysInMonth(t) - c.N
	case gocron.DomLastWeekday:
		return nearestWorkingDay(daysInMonth(t), t)
	default:
		return nearestWorkingDay(c.N, t)
	}
}

// nearestWorkingDay returns the Monday to Friday of t's month that is nearest to
// the given day, or 0 if the month has no such day.
func nearestWorkingDay(date int, t time.Time) int {
	last := daysInMonth(t)
	switch weekday := time.Date(t.Year(), t.Month(), date, 0, 0, 0, 0, time.UTC).Weekday(); {
	case date > last:
		return 0
	case weekday == time.Saturday && date == 1:
		return date + 2
	case weekday == time.Saturday:
		return date - 1
	case weekday == time.Sunday && date == last:
		return date - 2
	case weekday == time.Sunday:
		return date + 1
	}
	return date
}

// isNthWeekday reports whether t is the day that an item such as MON#2 or FRI#L names.
func isNthWeekday(c gocron.DowConstraint, t time.Time) bool {
	const last = -1 // how the parser records #L
	if c.Weekday != int(t.Weekday()) {
		return false
	}
	if c.N == last {
		return t.Day()+7 > daysInMonth(t)
	}
	return (t.Day()+6)/7 == c.N
}

func daysInMonth(t time.Time) int {
	return time.Date(t.Year(), t.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
}
