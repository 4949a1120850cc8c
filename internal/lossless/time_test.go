package lossless_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue/internal/lossless"
)

// calendarDate writes no zone, so its zone's offset does not matter.
type calendarDate struct{ time.Time }

func (d calendarDate) MarshalJSON() ([]byte, error) { return []byte(d.Format(`"2006-01-02"`)), nil }

func (d *calendarDate) UnmarshalJSON(data []byte) (err error) {
	d.Time, err = time.Parse(`"2006-01-02"`, string(data))
	return err
}

func TestTimeThatWouldShiftIsRefused(t *testing.T) {
	t.Parallel()
	holders := func(when time.Time) []any {
		return []any{
			box[time.Time]{V: when}, box[*time.Time]{V: &when}, box[any]{V: when}, box[[]time.Time]{V: []time.Time{when}},
			box[stamp]{V: stamp{when}}, box[map[time.Time]int]{V: map[time.Time]int{when: 1}},
		}
	}
	oldBerlin := time.Date(1880, 1, 1, 0, 0, 0, 0, time.FixedZone("LMT", 53*60+28))
	for _, v := range holders(oldBerlin) {
		_, err := lossless.Marshal(v)
		assert.ErrorContains(t, err, "field V", "%T", v)
		assert.ErrorContains(t, err, "call its UTC method", "%T", v)
	}
	for _, v := range append(holders(oldBerlin.In(time.FixedZone("NPT", 345*60))), oldBerlin.UTC(), calendarDate{oldBerlin}) {
		_, err := lossless.Marshal(v)
		assert.NoError(t, err, "%T", v)
	}
}
