// Shop is an HTTP service whose checkout inserts jobs in its transaction: a
// receipt, sent within the mail provider's rate; webhooks, delivered in order for
// each customer; and the order itself, whose durable steps are in order.go. A
// schedule writes a nightly report. The second curl plays the bank, with the secret
// that the shop prints when it opens.
//
//	go run ./examples/shop
//	curl -d customer=ada@example.com -d cents=1250 http://127.0.0.1:8080/checkout
//	curl -u bank:SECRET -d charge=ch_1 -d paid=true http://127.0.0.1:8080/payments
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/examples/internal/sandbox"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	sandbox.Main(func(ctx context.Context, db *pgxpool.Pool) error {
		listener, err := net.Listen("tcp", *address)
		if err != nil {
			return err
		}
		s := &shop{db: db, outside: console{}, password: rand.Text(), bankSecret: rand.Text()}
		slog.Info("open", "dashboard", "http://"+listener.Addr().String()+"/admin/", "user", "admin", "password", s.password, "bank_secret", s.bankSecret)
		return s.serve(ctx, listener)
	})
}

// serve runs the web server and the pool until ctx ends, as it does on SIGTERM,
// and lets both finish what they have begun.
func (s *shop) serve(ctx context.Context, listener net.Listener) error {
	if err := s.setUp(ctx); err != nil {
		return err
	}
	pool, err := queue.NewPool(s.db, s.handlers(), config)
	if err != nil {
		return err
	}
	routes, err := s.routes(pool)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return pool.Run(ctx) })
	g.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	g.Go(func() error {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
		defer cancel()
		return server.Shutdown(grace)
	})
	return g.Wait()
}

// console stands in for the mail provider, the bank, the carrier and the customers' endpoints.
type console struct{}

func (console) mail(ctx context.Context, to, text string) error {
	slog.InfoContext(ctx, "mail", "to", to, "text", text)
	return nil
}

func (console) post(ctx context.Context, customer, event string, order int64) error {
	slog.InfoContext(ctx, "webhook", "customer", customer, "event", event, "order", order)
	return nil
}

func (console) charge(ctx context.Context, order, cents int64) (string, error) {
	id := fmt.Sprint("ch_", order)
	slog.InfoContext(ctx, "charge", "order", order, "cents", cents, "id", id)
	return id, nil
}

func (console) refund(ctx context.Context, order int64) error {
	slog.InfoContext(ctx, "refund", "order", order)
	return nil
}

func (console) ship(ctx context.Context, order int64) (string, error) {
	slog.InfoContext(ctx, "ship", "order", order)
	return fmt.Sprint("parcel_", order), nil
}
