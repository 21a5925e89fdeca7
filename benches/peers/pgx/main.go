// Command database-go is the database benchmark on net/http and pgx. It builds against Debian's
// golang-github-jackc-pgx-v4-dev, and so is outside the module of the other Go peers.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/jackc/pgx/v4"
	"github.com/jackc/pgx/v4/pgxpool"
)

const (
	query = "SELECT id, price FROM items WHERE id = $1"
	many  = 20
)

type item struct {
	ID    int32 `json:"id"`
	Price int32 `json:"price"`
}

var (
	pool  *pgxpool.Pool
	asked atomic.Uint32
	// With a request's own context, pgx would start a watcher for each query.
	background = context.Background()
)

func nextID() int32 {
	return 10000 + int32(asked.Add(7919)%10000)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func scan(row pgx.Row) (found item) {
	must(0, row.Scan(&found.ID, &found.Price))
	return found
}

func one() any {
	return scan(pool.QueryRow(background, query, nextID()))
}

func twenty() any {
	connection := must(pool.Acquire(background))
	defer connection.Release()
	items := make([]item, many)
	for index := range items {
		items[index] = scan(connection.QueryRow(background, query, nextID()))
	}
	return items
}

func pipelined() any {
	batch, items := &pgx.Batch{}, make([]item, many)
	for range items {
		batch.Queue(query, nextID())
	}
	results := pool.SendBatch(background, batch)
	defer results.Close()
	for index := range items {
		items[index] = scan(results.QueryRow())
	}
	return items
}

func route(path string, fetch func() any) {
	http.HandleFunc(path, func(response http.ResponseWriter, _ *http.Request) {
		response.Header().Set("Content-Type", "application/json")
		response.Write(must(json.Marshal(fetch())))
	})
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("the arguments are ADDRESS THREADS DATABASE_URL; GOMAXPROCS sets the threads")
	}
	pool = must(pgxpool.Connect(background, os.Args[3]+"&pool_max_conns=16"))
	route("/one", one)
	route("/twenty", twenty)
	route("/pipelined", pipelined)
	listener := must(net.Listen("tcp", os.Args[1]))
	fmt.Println("listening on", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
