package testdb

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

// NestedJSON returns arrays nested to the given depth.
func NestedJSON(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// OverwritePayload gives a job a payload that inserts refuse, as an earlier
// release may have stored it. No public call can do that, so it writes to the table.
func OverwritePayload(t testing.TB, db *pgxpool.Pool, id int64, payload string) {
	t.Helper()
	tag, err := db.Exec(t.Context(), `update queue.job set payload = $2 where id = $1`, id, payload)
	if err != nil || tag.RowsAffected() != 1 {
		t.Fatalf("overwrite the payload of job %d: %d rows changed, error %v", id, tag.RowsAffected(), err)
	}
}
