package redisconn

import "github.com/gomodule/redigo/redis"

// The functions here read parts of a reply. Each gives its zero value for a part that is null or missing.

// Text returns a string.
func Text(reply any) string {
	s, _ := redis.String(reply, nil)
	return s
}

// Number returns an integer.
func Number(reply any) int64 {
	n, _ := reply.(int64)
	return n
}

// List returns an array.
func List(reply any) []any {
	list, _ := reply.([]any)
	return list
}

// At returns an element of an array.
func At(reply any, i int) any {
	if list := List(reply); i < len(list) {
		return list[i]
	}
	return nil
}

// Map returns an array in which each name is followed by its value.
func Map(reply any) map[string]any {
	m, list := map[string]any{}, List(reply)
	for i := 0; i+1 < len(list); i += 2 {
		m[Text(list[i])] = list[i+1]
	}
	return m
}
