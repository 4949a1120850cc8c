// Package schema describes the one table that the tests write through ent.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Purchase is the application's own row, which commits together with a job.
type Purchase struct{ ent.Schema }

// Fields lists the columns besides id.
func (Purchase) Fields() []ent.Field { return []ent.Field{field.String("item")} }
