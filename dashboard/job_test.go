package dashboard_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue/internal/testdb"
)

func TestDeeplyNestedJobBreaksNoPage(t *testing.T) {
	s := newSite(t)
	id, deep := s.insert(email{}), testdb.NestedJSON(10_001)
	testdb.OverwritePayload(t, s.db, id, deep)

	assert.Contains(t, s.get("?page=jobs"), deep[:100])
	assert.Contains(t, s.get(fmt.Sprint("?page=job&id=", id)), deep)
	assert.Equal(t, page(strconv.Quote(deep)), s.get(fmt.Sprint("?download=payload&id=", id)))
}
