package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRechecksDoubleUntilThePollOrASecond(t *testing.T) {
	t.Parallel()
	var r Recheck
	series := func(poll time.Duration) (millis []int64) {
		for {
			wait, ok := r.Next(poll)
			if !ok {
				assert.Equal(t, poll, wait)
				return millis
			}
			millis = append(millis, wait.Milliseconds())
		}
	}
	assert.Empty(t, series(time.Second), "before any wake-up")
	r.Restart()
	assert.Equal(t, []int64{2, 4, 8}, series(10*time.Millisecond))
	assert.Empty(t, series(time.Hour), "a series that is over stays so")
	r.Restart()
	assert.Equal(t, []int64{2, 4, 8, 16, 32, 64, 128, 256, 512}, series(time.Hour))
}
