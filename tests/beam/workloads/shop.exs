# Two servers that work until stdin closes. One is registered and the other is not.
defmodule Shop.Cart do
  use GenServer

  def init(items), do: {:ok, items}
  def handle_call(:total, _from, items), do: {:reply, total(items), items} # in handle_call

  def total(items) do
    Enum.reduce(items, 0, fn item, sum -> sum + price(item) end) + 1 # in total
  end

  defp price(item), do: :erlang.phash2({item, "price"}) + 1
end

defmodule Shop.Stock do
  use GenServer

  def init(size), do: {:ok, size}
  def handle_call(:count, _from, size), do: {:reply, zählen(size, 0), size}

  defp zählen(0, sum), do: sum
  defp zählen(left, sum), do: zählen(left - 1, rem(sum + left, 1000))
end

defmodule Shop do
  def serve(stock) do
    GenServer.call(Shop.Cart, :total, :infinity)
    GenServer.call(stock, :count, :infinity)
    serve(stock)
  end
end

{:ok, _} = GenServer.start_link(Shop.Cart, Enum.to_list(1..20_000), name: Shop.Cart)
{:ok, stock} = GenServer.start_link(Shop.Stock, 200_000)
spawn_link(Shop, :serve, [stock])
IO.puts("ready")
IO.read(:stdio, :line)
