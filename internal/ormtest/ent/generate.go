// Package ent is the client that ent generates from package schema.
package ent

//go:generate go tool ent generate --feature sql/execquery ./schema
