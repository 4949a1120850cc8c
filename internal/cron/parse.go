// Package cron computes the ticks of cron expressions.
//
// Where the clocks change, a fixed time of day runs once: at the jump if it is
// skipped, and the first time if it is repeated. An expression that covers
// every hour of the day runs in each real hour instead.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// Parse reads five fields (minute, hour, day of month, month, weekday), a
// descriptor such as @daily, or "@every <duration>" of at least a second. When
// neither day of month nor weekday is a plain *, a day needs to match only
// one. Case does not matter. Times are in loc, or in UTC if that is nil.
func Parse(expr string, loc *time.Location) (Schedule, error) {
	s, err := parse(strings.Join(strings.Fields(expr), " "))
	if err != nil {
		return Schedule{}, fmt.Errorf("cron expression %q: %w", expr, err)
	}
	if s.loc = loc; loc == nil {
		s.loc = time.UTC
	}
	return s, nil
}

var parser = gocron.MustNewParser(gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow | gocron.Descriptor | gocron.Extended)

// parse never passes on the parser's errors, which speak of options that a user cannot set.
func parse(expr string) (Schedule, error) {
	first, rest, _ := strings.Cut(expr, " ")
	switch first = strings.ToLower(first); {
	case expr == "":
		return Schedule{}, errors.New(`it is empty; write five fields such as "30 2 * * *", or a descriptor such as @daily`)
	case strings.HasPrefix(first, "tz="), strings.HasPrefix(first, "cron_tz="):
		return Schedule{}, errors.New("remove the time zone prefix and set the schedule's Location")
	case first == "@every":
		return parseInterval(rest)
	case first == "@reboot":
		return Schedule{}, errors.New("a schedule is shared by all processes, so it has no reboot; insert a job when your program starts")
	case strings.HasPrefix(first, "@"):
		parsed, err := parser.Parse(strings.ToLower(expr))
		if err != nil {
			return Schedule{}, errors.New("the descriptors are @hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually, and @every with a duration")
		}
		return scheduleOf(parsed)
	}
	normal, err := normalizeFields(strings.Fields(expr))
	if err != nil {
		return Schedule{}, err
	}
	parsed, err := parser.Parse(normal)
	if err != nil { // each item has been parsed alone, which leaves only the length
		return Schedule{}, fmt.Errorf("it is longer than %d characters; use ranges and steps", gocron.MaxSpecLength)
	}
	return scheduleOf(parsed)
}

// parseInterval reads the duration of @every, which the parser would round to whole seconds.
func parseInterval(text string) (Schedule, error) {
	// A capital M stays an error, because it may have been meant as months.
	every, err := time.ParseDuration(strings.NewReplacer("H", "h", "S", "s").Replace(text))
	switch {
	case err != nil:
		return Schedule{}, errors.New("@every needs a duration in h, m and s, such as 90s, 1h30m, or 48h for two days")
	case every < time.Second:
		return Schedule{}, errors.New("the interval must be at least 1s")
	}
	return Schedule{every: every}, nil
}

// scheduleOf refuses an expression that has no tick, for which Next would search for ever.
func scheduleOf(parsed gocron.Schedule) (Schedule, error) {
	if spec, ok := parsed.(*gocron.SpecSchedule); ok && spec.Minute != 0 && spec.Hour != 0 {
		s := Schedule{spec: spec}
		// In these 28 years every date falls on every weekday, even 29 February.
		for date := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC); date.Year() < 2028; date = date.Add(day) {
			if s.runsOn(date) {
				return s, nil
			}
		}
	}
	return Schedule{}, errors.New("it never fires; name a date and time that exist")
}
