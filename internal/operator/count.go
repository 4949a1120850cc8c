package operator

import (
	"fmt"
	"strconv"
)

// Number groups the digits of a count: 1,234,567.
func Number(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// Count spells a number of things: "1 job", "1,200 jobs".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Percent spells a share of 0 to 1. A small share that is not 0 never shows as 0.
func Percent(share float64) string {
	switch {
	case share > 0 && share < 0.001:
		return "<0.1%"
	case share > 0 && share < 0.1, share > 0.99 && share < 1:
		return fmt.Sprintf("%.1f%%", min(100*share, 99.9))
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
