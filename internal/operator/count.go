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
