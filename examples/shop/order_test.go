package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// bankSays calls the payment webhook.
func bankSays(s *shop, secret, query string) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments?"+query, nil)
	r.SetBasicAuth("bank", secret)
	s.payments(w, r)
	return w.Code
}

// placeOrder returns a shop whose first order waits for its payment, and the id of that job.
func placeOrder(t *testing.T) (*shop, *fake, int64) {
	t.Helper()
	s, f := newShop(t)
	buy(s, "ada@example.com", "1250")
	id := queuetest.RequireInserted(t, s.db, order{1, "ada@example.com", 1250}).ID
	work(t, s, id, queue.StateBlocked)
	return s, f, id
}

func work(t *testing.T, s *shop, id int64, want queue.State) {
	t.Helper()
	queuetest.WorkAll(t, s.db, s.handlers())
	job, err := queue.Get(t.Context(), s.db, id)
	require.NoError(t, err)
	require.Equal(t, want, job.State, "%v", job.Errors)
}

func reserved(t *testing.T, s *shop) (units int) {
	t.Helper()
	require.NoError(t, s.db.QueryRow(t.Context(), `select count(order_id) from shop_stock`).Scan(&units))
	return units
}

func TestOrderShipsOnceItIsPaid(t *testing.T) {
	t.Parallel()
	s, f, id := placeOrder(t)
	assert.Equal(t, http.StatusUnauthorized, bankSays(s, "wrong", "charge=ch_1&paid=true"))
	assert.Equal(t, http.StatusBadRequest, bankSays(s, s.bankSecret, "paid=true"))
	assert.Equal(t, http.StatusBadRequest, bankSays(s, s.bankSecret, "charge=ch_1"))
	work(t, s, id, queue.StateBlocked)

	for range 2 { // banks repeat their webhooks
		assert.Equal(t, http.StatusNoContent, bankSays(s, s.bankSecret, "charge=ch_1&paid=true"))
	}
	f.shipErr = queue.RetryAfter(errors.New("the carrier is down"), time.Hour)
	work(t, s, id, queue.StateRetrying)
	f.shipErr = nil
	require.NoError(t, queue.Retry(t.Context(), s.db, id))
	work(t, s, id, queue.StateCompleted)

	assert.Equal(t, []string{"charge 1", "ship 1"}, f.calls)
	assert.Equal(t, []string{"Thank you for order 1", "We have your payment for order 1"}, f.mails)
	assert.Equal(t, []string{"order.created 1", "order.paid 1"}, f.posts)
	assert.Equal(t, 1, reserved(t, s))
}

func TestOrderThatFailsIsRefunded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sql, paid string
		shipErr   error
	}{
		"declined":     {paid: "false"},
		"never paid":   {sql: `update queue.step set deadline = now() where finished_at is null`, paid: "true"},
		"out of stock": {sql: `delete from shop_stock`, paid: "true"},
		"not shipped":  {paid: "true", shipErr: queue.Permanent(errors.New("no such address"))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, f, id := placeOrder(t)
			_, err := s.db.Exec(t.Context(), c.sql)
			require.NoError(t, err)
			f.shipErr = c.shipErr
			bankSays(s, s.bankSecret, "charge=ch_1&paid="+c.paid)
			work(t, s, id, queue.StateFailed)
			assert.Equal(t, []string{"charge 1", "refund 1"}, f.calls)
			assert.Contains(t, f.mails, "Order 1 is cancelled, and any payment will be returned")
			assert.Zero(t, reserved(t, s))

			f.shipErr = nil
			require.NoError(t, queue.Retry(t.Context(), s.db, id))
			work(t, s, id, queue.StateFailed)
			assert.NotContains(t, f.calls, "ship 1")
		})
	}
}
