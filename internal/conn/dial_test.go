package conn

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLoginTimeout(t *testing.T) {
	t.Parallel()
	const short, long = 3 * time.Second, 10 * time.Second
	allowed := func(p *loginTimeout, seconds ...int64) (timeouts []time.Duration) {
		for _, at := range seconds {
			timeouts = append(timeouts, p.next(time.Unix(at, 0)))
		}
		return timeouts
	}

	t.Run("a dead host before a good one never gets long", func(t *testing.T) {
		t.Parallel()
		p := &loginTimeout{short: short, long: long}
		for at := int64(0); at < 60; at += 4 {
			assert.Equal(t, []time.Duration{short, short, short}, allowed(p, at, at, at+3))
			p.loggedIn(time.Millisecond)
		}
	})
	t.Run("while none succeeds, one at a time gets long", func(t *testing.T) {
		t.Parallel()
		p := &loginTimeout{short: short, long: long}
		assert.Equal(t, []time.Duration{short, short, long, short, short, long}, allowed(p, 0, 3, 6, 6, 15, 16))
	})
	t.Run("all get long until one is quick again", func(t *testing.T) {
		t.Parallel()
		p := &loginTimeout{short: short, long: long}
		p.loggedIn(4 * time.Second)
		assert.Equal(t, []time.Duration{long, long}, allowed(p, 0, 0))
		p.loggedIn(time.Millisecond)
		assert.Equal(t, []time.Duration{short}, allowed(p, 60))
	})
}
