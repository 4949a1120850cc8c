package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/queue/queue"
)

// rate is a flag such as "10/s", "500/15m" or "0".
type rate queue.Rate

func (r *rate) Set(text string) error {
	if *r = (rate{}); text == "0" {
		return nil
	}
	jobs, period, _ := strings.Cut(text, "/")
	n, err := strconv.Atoi(jobs)
	var per duration
	if err != nil || n < 1 || per.Set(period) != nil && per.Set("1"+period) != nil || time.Duration(per) < time.Millisecond {
		return errors.New("give jobs/period, such as 10/s or 500/15m, or 0 for no limit")
	}
	*r = rate{n, time.Duration(per)}
	return nil
}

func (*rate) Type() string { return "rate" }

func (r *rate) String() string {
	if r.Jobs == 0 {
		return "0"
	}
	return fmt.Sprintf("%d/%s", r.Jobs, (*duration)(&r.Per))
}
