package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// undoTimeout bounds a rollback that runs after the caller's context has ended.
const undoTimeout = 10 * time.Second

// atomically makes fn's statements take effect together or not at all. If db is
// in a transaction they join it, and only the caller ends that transaction.
// Otherwise they run in a new one at READ COMMITTED.
func atomically(ctx context.Context, db DB, fn func(DB) error) error {
	open, err := InTransaction(ctx, db)
	if err != nil {
		return err
	}
	if open {
		return withSavepoint(ctx, db, fn)
	}
	return withNewTransaction(ctx, db, fn)
}

// InTransaction reports whether the statements sent through db share a transaction.
func InTransaction(ctx context.Context, db DB) (bool, error) {
	const idle = 'I'
	switch db := db.(type) {
	case pgx.Tx:
		return true, nil
	case *pgxpool.Pool:
		return false, nil
	case *pgx.Conn:
		return db.PgConn().TxStatus() != idle, nil
	case *pgxpool.Conn:
		return db.Conn().PgConn().TxStatus() != idle, nil
	case Std:
		switch db.Handle.(type) {
		case *sql.Tx:
			return true, nil
		case *sql.DB:
			return false, nil
		}
	}
	// Any other type says nothing: the caller may have sent BEGIN on a *sql.Conn,
	// and a wrapper around a pool may take a transaction from the context. So ask
	// the server twice for the transaction's id. Unlike trying a savepoint, this
	// raises no error outside a transaction. A standby gives out no ids, so there
	// the time at which the transaction began stands in.
	const identify = "select case when pg_is_in_recovery() then now()::text else pg_current_xact_id()::text end"
	var ids [2]string
	for i := range ids {
		if err := db.QueryRow(ctx, identify).Scan(&ids[i]); err != nil {
			return false, err
		}
	}
	return ids[0] == ids[1], nil
}

// withSavepoint undoes fn's statements if fn fails. PostgreSQL does not abort the
// transaction when the failure is on our side, as when ctx ends between two
// statements, so the caller could otherwise commit half of the work.
func withSavepoint(ctx context.Context, db DB, fn func(DB) error) error {
	if _, err := db.Exec(ctx, "savepoint queue_atomic"); err != nil {
		return err
	}
	err := fn(db)
	if err == nil {
		_, err = db.Exec(ctx, "release queue_atomic")
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		// If this fails, the transaction is aborted or its connection is lost, and it cannot commit.
		if _, undoErr := db.Exec(ctx, "rollback to queue_atomic"); undoErr == nil {
			_, _ = db.Exec(ctx, "release queue_atomic")
		}
	}
	return err
}

type pgxBeginner interface {
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
}

type stdBeginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

func withNewTransaction(ctx context.Context, db DB, fn func(DB) error) error {
	if db, ok := db.(pgxBeginner); ok {
		return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return fn(tx) })
	}
	std, _ := db.(Std)
	beginner, ok := std.Handle.(stdBeginner)
	if !ok {
		return errors.New("this call takes several statements and the handle cannot begin a transaction; pass one")
	}
	tx, err := beginner.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	if err := fn(Std{tx}); err != nil {
		return err
	}
	return tx.Commit()
}
