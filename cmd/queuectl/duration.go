package main

import (
	"errors"
	"time"

	"github.com/queue/queue/internal/operator"
)

// duration is a flag or a JSON string such as "90s", "1h30m" or "7d".
type duration time.Duration

func (d *duration) Set(text string) error {
	value, err := operator.ParseDuration(text)
	*d = duration(value)
	return err
}

func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }
func (*duration) Type() string                      { return "duration" }
func (d *duration) String() string                  { return operator.FormatDuration(time.Duration(*d)) }

// positiveDuration is a flag for which 0 would drop a condition that should match nothing.
type positiveDuration duration

func (d *positiveDuration) Set(text string) error {
	if err := (*duration)(d).Set(text); err != nil || *d > 0 {
		return err
	}
	return errors.New("it must be above 0")
}

func (*positiveDuration) Type() string     { return "duration" }
func (d *positiveDuration) String() string { return (*duration)(d).String() }
