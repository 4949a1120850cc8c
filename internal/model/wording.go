package model

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Number groups the digits of a count: 1,234,567.
func Number(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// Duration spells d exactly, but leaves out the units that are 0: "1h", and not "1h0m0s".
func Duration(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

// DependencyProgress words a job's dependencies: "1,990 of 2,000 completed, 3 failed".
func DependencyProgress(d Dependencies) string {
	text := fmt.Sprintf("%s of %s completed", Number(int64(d.Completed)), Number(int64(d.Total)))
	if d.Failed > 0 {
		text += ", " + Number(int64(d.Failed)) + " failed"
	}
	if d.Cancelled > 0 {
		text += ", " + Number(int64(d.Cancelled)) + " cancelled"
	}
	return text
}
