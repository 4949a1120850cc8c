package operator

import (
	"fmt"

	"github.com/queue/queue/internal/model"
)

// Count spells a number of things: "1 job", "1,200 jobs".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return model.Number(n) + " " + noun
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
