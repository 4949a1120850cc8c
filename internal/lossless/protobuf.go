package lossless

import (
	"errors"
	"reflect"
)

var errProtoHidden = errors.New("holds protobuf data that JSON would lose, such as unknown fields; " +
	"decode the message with DiscardUnknown, or pass the bytes from proto.Marshal")

// isProtoMessage reports whether protoc-gen-go generated the struct t. It goes by
// name, so that a program without protobuf does not have to link it.
func isProtoMessage(t reflect.Type) bool {
	if t.NumField() == 0 {
		return false
	}
	first := t.Field(0).Type
	return first.Name() == "MessageState" && first.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

// isProtoCache reports whether f, a field of t, is one that the protobuf runtime
// fills in when it first handles a message. Those are no part of the message's value.
func isProtoCache(t reflect.Type, f reflect.StructField) bool {
	return (f.Name == "state" || f.Name == "sizeCache") && isProtoMessage(t)
}
