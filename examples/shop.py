"""A small job that moves between Python and C: `make demo` profiles it."""
import hashlib
import json
import random
import re
import time
import zlib
from typing import NamedTuple

SKU = re.compile(r"([A-Z]{3})-(\d+)")


class Item(NamedTuple):
    sku: str
    cents: int
    count_sold: int


class Cart:
    def __init__(self, chance: random.Random) -> None:
        self.items = [
            Item(f"{chance.choice(['TEA', 'JAM', 'NUT'])}-{chance.randrange(9999)}",
                 chance.randrange(100, 5000), chance.randrange(1, 9))
            for _ in range(200)
        ]

    def total(self) -> int:
        return sum(item.cents * item.count_sold - discount(item) for item in self.items)


def discount(item: Item) -> int:
    match = SKU.fullmatch(item.sku)
    return item.cents // 10 if match and match[1] == "TEA" else 0


def rank(carts: list[Cart]) -> list[Cart]:
    return sorted(carts, key=Cart.total)


def archive(carts: list[Cart]) -> str:
    text = json.dumps([cart.items for cart in carts]).encode()
    return hashlib.sha256(zlib.compress(text)).hexdigest()


def main() -> None:
    chance = random.Random(1)
    days = 0
    while time.process_time() < 3:
        archive(rank([Cart(chance) for _ in range(50)]))
        days += 1
    print(f"closed the books for {days} days")


if __name__ == "__main__":
    main()
