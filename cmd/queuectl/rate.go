package main

import (
	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// rate is a flag such as "10/s", "500/15m" or "0".
type rate queue.Rate

func (r *rate) Set(text string) error {
	value, err := operator.ParseRate(text)
	*r = rate(value)
	return err
}

func (*rate) Type() string     { return "rate" }
func (r *rate) String() string { return operator.FormatRate(queue.Rate(*r)) }
