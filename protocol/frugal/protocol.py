"""The best model that a budget can buy.

Fits to the labels cost no bytes, so every agent starts with one and says how strong it is. That alone gives
weights. The fusion rank then buys, as far as the budget goes: held-out outputs on a sample of rows, to fit
the weights; corrections on that sample; and products of two agents' factors. It keeps only what lowers the
held-out loss, and ends by telling each agent how to blend its fits.
"""

from colonnade import FUSION, Agent, Combiner, Fusion, Model, Protocol
from colonnade.protocol.frugal import exchanges
from colonnade.protocol.frugal.exchanges import Buyer, Seller
from colonnade.protocol.frugal.interactions import polished
from colonnade.protocol.frugal.sample import buy_sample
from colonnade.protocol.frugal.search import Search


class Frugal(Protocol):
    kinds = exchanges.KINDS
    keeps_budget = True
    takes_codec = False  # it picks its own for each message

    async def agent(self, me: Agent) -> Model:
        seller = Seller(me)
        seller.meet()
        while True:
            order, words = await me.receive_any(FUSION, exchanges.ORDERS)
            match order:
                case exchanges.SHOW:
                    seller.show(*words)
                case exchanges.CORRECT:
                    await seller.correct(*words)
                case exchanges.REFIT:
                    await seller.refit(*words)
                case exchanges.FACTOR:
                    await seller.factor(*words)
                case exchanges.END_ROUND:
                    await seller.end_round()
                case exchanges.RECIPE:
                    return await seller.finish(words)

    async def fusion(self, me: Fusion) -> Combiner:
        buyer = await Buyer.meet(me)
        if bits := await buy_sample(buyer):
            search = Search(buyer, bits)
            while search.can_go_on():
                await buyer.end_round()
                await search.sweep()
        me.facts["sample_rows"] = len(buyer.board.y)
        return await buyer.finish(polished(buyer.board))
