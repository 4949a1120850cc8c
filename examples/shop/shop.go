package main

import (
	"context"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net/http"
	"net/mail"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

type shop struct {
	db         *pgxpool.Pool
	outside    outside
	password   string // of the dashboard
	bankSecret string // the password of the bank's webhook
}

func (s *shop) setUp(ctx context.Context) error {
	for name, l := range limits {
		if err := queue.SetLimits(ctx, s.db, name, l); err != nil {
			return err
		}
	}
	_, err := s.db.Exec(ctx, `
		create table if not exists shop_customers (email text primary key, cents bigint not null);
		create table if not exists shop_orders (
			id bigserial primary key, customer text, cents bigint, at timestamptz default now(), refunded boolean not null default false);
		create table if not exists shop_stock as select unit, null::bigint as order_id from generate_series(1, 100) unit;
		create table if not exists shop_reports (day timestamptz primary key, cents bigint)`)
	return err
}

func (s *shop) routes(pool *queue.Pool) (http.Handler, error) {
	admin, err := dashboard.New(s.db, dashboard.Config{Title: "Shop", Authorize: func(r *http.Request) dashboard.Access {
		if _, password, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(password), []byte(s.password)) == 1 {
			return dashboard.Steer
		}
		return dashboard.AskPassword
	}})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /checkout", s.checkout)
	mux.HandleFunc("POST /payments", s.payments)
	mux.Handle("/admin/", admin)
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if pool.Health() != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux, nil
}

func (s *shop) checkout(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	customer, badAddress := mail.ParseAddress(r.FormValue("customer"))
	cents, badAmount := strconv.ParseInt(r.FormValue("cents"), 10, 32)
	if badAddress != nil || len(customer.Address) > 254 || badAmount != nil || cents <= 0 {
		http.Error(w, "give a customer's email address, and cents above zero", http.StatusBadRequest)
		return
	}

	var id int64
	err := pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
		// Locking the customer's row keeps their webhooks in the order of their checkouts.
		err := tx.QueryRow(ctx, `
			with customer as (
				insert into shop_customers as c values ($1, $2) on conflict (email) do update set cents = c.cents + $2 returning email)
			insert into shop_orders (customer, cents) select email, $2 from customer returning id`, customer.Address, cents).Scan(&id)
		if err != nil {
			return err
		}
		_, err = queue.InsertMany(ctx, tx, []queue.Payload{
			email{customer.Address, fmt.Sprintf("Thank you for order %d", id)},
			webhook{customer.Address, "order.created", id},
			order{id, customer.Address, cents},
		})
		return err
	})
	if err != nil {
		slog.ErrorContext(ctx, "checkout failed", "error", err)
		http.Error(w, "the order was not placed", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, "order", id)
}

// payments is the bank's webhook. The signal is kept, so it may come before the order has begun to wait.
func (s *shop) payments(w http.ResponseWriter, r *http.Request) {
	if _, secret, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(secret), []byte(s.bankSecret)) != 1 {
		http.Error(w, "wrong secret", http.StatusUnauthorized)
		return
	}
	ctx, charge := r.Context(), r.FormValue("charge")
	paid, err := strconv.ParseBool(r.FormValue("paid"))
	if err != nil || charge == "" || len(charge) > 100 {
		http.Error(w, "give a charge, and paid as true or false", http.StatusBadRequest)
		return
	}
	err = queue.Signal(ctx, s.db, "payment:"+charge, payment{Paid: paid})
	if err != nil {
		slog.ErrorContext(ctx, "the payment was not recorded", "error", err)
		http.Error(w, "try again", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
