package operator

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
)

// ParseDuration reads a duration such as "90s", "1h30m" or "7d", which cannot be negative.
func ParseDuration(text string) (time.Duration, error) {
	value, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if value, err = time.ParseDuration(days + "h"); value > math.MaxInt64/24 || strings.ContainsAny(days, "hms") {
			value = -1
		}
		value *= 24
	}
	if err != nil || value < 0 || strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("%.40q is not a duration such as 90s, 1h30m or 7d", text)
	}
	return value, nil
}

// FormatDuration spells a duration as [ParseDuration] reads it.
func FormatDuration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return model.Duration(d)
}

// ParseRate reads a rate such as "10/s" or "500/15m", or "0" for none.
func ParseRate(text string) (queue.Rate, error) {
	if text == "0" {
		return queue.Rate{}, nil
	}
	jobs, period, _ := strings.Cut(text, "/")
	per, err := ParseDuration(period)
	if err != nil {
		per, _ = ParseDuration("1" + period) // a unit alone; 0 if it is not that either
	}
	n, err := strconv.Atoi(jobs)
	if err != nil || n < 1 || n > math.MaxInt32 || per < time.Millisecond {
		return queue.Rate{}, errors.New("give jobs/period, such as 10/s or 500/15m, or 0 for no limit")
	}
	return queue.Rate{Jobs: n, Per: per}, nil
}

// FormatRate spells a rate as [ParseRate] reads it.
func FormatRate(r queue.Rate) string {
	if r.Jobs == 0 {
		return "0"
	}
	return fmt.Sprintf("%d/%s", r.Jobs, FormatDuration(r.Per))
}
