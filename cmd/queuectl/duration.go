package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// duration is a flag or a JSON string such as "90s", "1h30m" or "7d".
type duration time.Duration

func (d *duration) Set(text string) error {
	value, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if value, err = time.ParseDuration(days + "h"); value > math.MaxInt64/24 || strings.ContainsAny(days, "hms") {
			value = -1
		}
		value *= 24
	}
	if err != nil || value < 0 || strings.HasPrefix(text, "-") {
		return fmt.Errorf("%.40q is not a duration such as 90s, 1h30m or 7d", text)
	}
	*d = duration(value)
	return nil
}

func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }
func (*duration) Type() string                      { return "duration" }

// String is exact, without the zeros of "1h0m0s".
func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return strings.Replace(strings.Replace(time.Duration(*d).String(), "m0s", "m", 1), "h0m", "h", 1)
}
