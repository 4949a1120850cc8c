// Package queuegorm lets the calls of package queue run in GORM's transactions.
package queuegorm

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
)

// DB makes a call run where db's own statements would. Given the tx of Transaction,
// of Begin or of a hook, the call takes effect if and when that transaction commits.
//
//	err := db.Transaction(func(tx *gorm.DB) error {
//		_, err := queue.Insert(ctx, queuegorm.DB(tx), EmailJob{To: "ada@example.com"})
//		return err
//	})
//
// The call uses its own context, and bypasses GORM's callbacks and logger. If db
// holds an error, as it does after a failed Begin, or is a DryRun session, the call
// sends nothing and returns an error.
func DB(db *gorm.DB) queue.DB {
	switch {
	case db == nil || db.Config == nil || db.Statement == nil:
		return store.Unusable{Err: errors.New("the *gorm.DB is nil or was not opened")}
	case db.Error != nil:
		return store.Unusable{Err: fmt.Errorf("the *gorm.DB holds an earlier error: %w", db.Error)}
	case db.DryRun:
		return store.Unusable{Err: errors.New("the *gorm.DB is a DryRun session, which must not reach the database")}
	}
	// GORM keeps the transaction in the Statement. db.ConnPool remains the pool.
	return queue.SQL(withoutStatementCache(db.Statement.ConnPool))
}

// withoutStatementCache removes the wrappers that PrepareStmt adds, of which each
// session can add one. They hide the BeginTx method of the *sql.DB, which a call
// needs if it takes several statements.
func withoutStatementCache(pool gorm.ConnPool) queue.SQLHandle {
	switch wrapper := pool.(type) {
	case *gorm.PreparedStmtDB:
		return withoutStatementCache(wrapper.ConnPool)
	case *gorm.PreparedStmtTX:
		return withoutStatementCache(wrapper.Tx)
	}
	return pool
}
